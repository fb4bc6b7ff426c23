// Catalogue top-K: scoring, masking of the history and selection in one pass.
//
// catalogue: [items / 32][features + 1][32], the bias last, padded to 128 items with a bias of −∞.
// Each group owns some users and their sorted lists, so the scan needs no barrier.
#pragma once

#include "core/head.h"

namespace cfrec::CFREC_LEVEL {

struct TopItems {
  static constexpr int kTeamsPerProcessor = 4;
  static constexpr int kUsers = Team::kGroups * Team::kScanUsers;
  static constexpr int kBlock = 32;
  static constexpr int kStrip = kPack * kLanes;
  static constexpr int kUserTile = 16 * kPack <= kAccumulators ? 16 : 8;
  using Strip = Pack<kPack>;

  Head head;
  const float *vectors, *catalogue;
  const int32_t *place_of_item, *item_at_place, *history;
  const int64_t *begin, *length;
  int32_t* items;
  float* scores;
  int64_t users;
  int blocks, k;

  explicit TopItems(const Arguments& args)
      : head(args),
        vectors(args.pointer<float>("vectors")),
        catalogue(args.pointer<float>("catalogue")),
        place_of_item(args.pointer<int32_t>("place_of_item")),
        item_at_place(args.pointer<int32_t>("item_at_place")),
        history(args.pointer<int32_t>("rows")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        items(args.pointer<int32_t>("items")),
        scores(args.pointer<float>("scores")),
        users(args.size("vectors", 0)),
        blocks(args.size("catalogue", 0)),
        k(args.size("items", 1)) {}

  Queue queue(const Arguments&) const { return {(users + kUsers - 1) / kUsers}; }

  struct Work {
    float* threshold;  // each user's k-th best score so far
    // A dot head keeps a user per column, for the tiled product; an mlp head keeps one per row.
    Matrix vectors, lifted;
    // Lists start one lane group in, behind +∞. Places are exact as floats: the limit is 2²⁴ items.
    Matrix best, places;
    Matrix hidden;
    uint32_t* seen;  // [users][blocks]
  };

  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.take(kUsers),
            head.first ? scratch.matrix(kUsers, head.size) : scratch.matrix(head.size, kUsers),
            scratch.matrix(kUsers, head.first),
            scratch.matrix(kUsers, kLanes + k),
            scratch.matrix(kUsers, kLanes + k),
            scratch.matrix(head.network.depth > 2 ? head.network.units : 0, Team::kGroups * kStrip),
            scratch.take<uint32_t>(int64_t(kUsers) * blocks)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t task) const {
    const int64_t first_user = task * kUsers;
    const int count = least<int64_t>(kUsers, users - first_user);
    prepare(team, work, first_user, count);
    each_group(team, Team::kGroups, [&](int group) CF_LAMBDA {
      const int first = group * Team::kScanUsers, end = least(count, first + Team::kScanUsers);
      if (head.first) {
        scan_mlp(work, first, end, work.hidden.from(0, group * kStrip));
      } else {
        scan_dot(work, first, end);
      }
    });
    each(team, count * k, [&](int i) CF_LAMBDA {
      const int user = i / k, at = kLanes + i % k;
      const float score = work.best[user][at];
      scores[first_user * k + i] = score;
      items[first_user * k + i] = score > -kInfinity ? item_at_place[int(work.places[user][at])] : -1;
    });
  }

 private:
  CF_INLINE void prepare(Team team, const Work& work, int64_t first_user, int count) const {
    each(team, count * blocks, [&](int i) CF_LAMBDA { work.seen[i] = 0; });
    each(team, kUsers,
         [&](int user) CF_LAMBDA { work.threshold[user] = user < count ? -kInfinity : kInfinity; });
    each(team, round_up(count, kUserTile) * head.size, [&](int i) CF_LAMBDA {
      const int user = i / head.size, feature = i % head.size;
      (head.first ? work.vectors[user][feature] : work.vectors[feature][user]) =
          user < count ? vectors[first_user * head.size + i] : 0.f;
    });
    for (int user = 0; user < count; ++user) {
      head.lift_vector(team, work.vectors[head.first ? user : 0], work.lifted[user]);
      each_lanes(team, kLanes + k,
                 [&](int r) CF_LAMBDA { store(work.best[user] + r, splat(r ? -kInfinity : kInfinity)); });
      const int32_t* own = history + begin[first_user + user];
      each(team, length[first_user + user], [&](int i) CF_LAMBDA {
        const int place = place_of_item[own[i]];
        if (place >= 0)
          team.set_bits(work.seen + int64_t(user) * blocks + place / kBlock, 1u << place % kBlock);
      });
    }
  }

  CF_INLINE auto strip_at(int place) const {
    const int block_size = (head.features() + 1) * kBlock;
    const float* start = catalogue + int64_t(place / kBlock) * block_size + place % kBlock;
    const int step = kLanes == kBlock ? block_size : kLanes;
    return [=](int feature) CF_LAMBDA { return Strip::read(start + feature * kBlock, step); };
  }

  CF_INLINE void scan_dot(const Work& work, int first, int end) const {
    for (int place = 0; place < blocks * kBlock; place += kStrip) {
      const auto feature = strip_at(place);
      for (int user = first; user < end; user += kUserTile) {
        Strip sums[kUserTile];
        const Strip bias = feature(head.linear);
        CF_UNROLL
        for (int t = 0; t < kUserTile; ++t) sums[t] = bias;
        accumulate(sums, work.vectors[0] + user, work.vectors.stride, head.linear, feature);
        CF_UNROLL
        for (int t = 0; t < kUserTile; ++t) offer(work, user + t, place, sums[t]);
      }
    }
  }

  CF_INLINE void scan_mlp(const Work& work, int first, int end, Matrix hidden) const {
    for (int place = 0; place < blocks * kBlock; place += kStrip) {
      const auto feature = strip_at(place);
      const Strip bias = feature(head.features());
      for (int user = first; user < end; ++user) {
        offer(work, user, place,
              bias + head.score<Strip, false>(work.vectors[user], work.lifted[user], feature, hidden));
      }
    }
  }

  CF_INLINE void offer(const Work& work, int user, int place, const Strip& strip) const {
    Lanes top = strip.at[0];
    CF_UNROLL
    for (int i = 1; i < kPack; ++i) top = larger(top, strip.at[i]);
    if (lanes_above(top, splat(work.threshold[user]))) {
      admit(strip, place, k, work.seen + int64_t(user) * blocks, work.threshold + user,
            work.best[user] + kLanes, work.places[user] + kLanes);
    }
  }

  // Inserts into the sorted list without a branch per entry. Of equal scores the earlier place stays ahead.
  CF_RARE static void admit(Strip strip, int first, int k, const uint32_t* seen, float* threshold,
                            float* best, float* places) {
    CF_UNROLL
    for (int i = 0; i < kPack; ++i, first += kLanes) {
      uint32_t waiting = lanes_above(strip.at[i], splat(best[k - 1]));
      if (waiting) waiting &= ~(seen[first / kBlock] >> first % kBlock);
      for (; waiting; waiting &= waiting - 1) {
        const int32_t place = first + lowest_bit(waiting);
        const Lanes score = splat(lane_value(strip.at[i], place - first));
        for (int r = whole_lanes(k) - kLanes; r >= 0; r -= kLanes) {
          const Lanes here = load(best + r), ahead = load(best + r - 1);
          const Lanes place_here = load(places + r), place_ahead = load(places + r - 1);
          sync_lanes();
          store(best + r, here >= score ? here : ahead >= score ? score : ahead);
          store(places + r, here >= score ? place_here : ahead >= score ? splat(place) : place_ahead);
          sync_lanes();
        }
      }
    }
    sync_lanes();
    put_once(threshold, best[k - 1]);
    sync_lanes();
  }
};

}  // namespace cfrec::CFREC_LEVEL
