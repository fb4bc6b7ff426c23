// Where one item stands in each user's whole list: the catalogue scan with its score as a fixed threshold, so
// that it stops at the items that cannot pass it.
//
// The lists have one entry. `scores` gets the item's, and `items` its rank from 1, or 0 if it has none.
#pragma once

#include "core/catalogue.h"

namespace cfrec::CFREC_LEVEL {

struct Ranks : TopItems {
  const int32_t* item;

  explicit Ranks(const Arguments& args) : TopItems(args), item(args.pointer<int32_t>("item")) {}

  CF_FUNCTION void run(Team team, const Work& work, int64_t task) const {
    const int64_t first_user = task * kUsers;
    const int count = least<int64_t>(kUsers, users - first_user);
    prepare(team, work, first_user, count);
    for (int user = 0; user < count; ++user) score_own(work, user, item[first_user + user]);
    each(team, count, [&](int user) CF_LAMBDA {
      const float own = work.best[user][kLanes];
      work.threshold[user] = own > -kInfinity ? own : kInfinity, *work.places[user] = own > -kInfinity;
    });
    scan(work, count, [&](int user, const Strip& strip, int first) CF_LAMBDA {
      float rank = *work.places[user];
      CF_UNROLL
      for (int i = 0; i < kPack; ++i, first += kLanes)
        rank += count_bits(lanes_above(strip.at[i], splat(work.threshold[user])) & ~had(work, user, first));
      sync_lanes();
      put_once(work.places[user], rank);
    });
    each(team, count, [&](int user) CF_LAMBDA {
      scores[first_user + user] = work.best[user][kLanes], items[first_user + user] = *work.places[user];
    });
  }

 private:
  // A bit for each item of the user's history, from this place to the end of its block.
  CF_INLINE uint32_t had(const Work& work, int user, int place) const {
    return work.seen[int64_t(user) * blocks + place / kBlock] >> place % kBlock;
  }

  // By the scan's own arithmetic, so that rounding lets no equal item pass it.
  CF_INLINE void score_own(const Work& work, int user, int32_t own) const {
    const int place = own < 0 ? -1 : place_of_item[own];
    if (place < 0 || had(work, user, place) & 1) return;
    const auto keep = [&](int, const Strip& strip, int first) CF_LAMBDA {
      CF_UNROLL
      for (int i = 0; i < kPack; ++i)
        if ((place - first) / kLanes == i)
          put_once(work.best[user] + kLanes, lane_value(strip.at[i], place % kLanes));
    };
    scan_tile<2>(work, uint64_t(1) << user, place / kStrip * kStrip, keep);
  }
};

}  // namespace cfrec::CFREC_LEVEL
