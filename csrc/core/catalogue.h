// Catalogue top-K: scoring, masking of the history and selection in one pass.
//
// catalogue: [items / 32][features + 1][32], the bias last, padded to 128 items with a bias of −∞.
// No item from block 4·i on scores above  centre's score + ceiling[i][0] + excess·ceiling[i][1],  where the
// excess is how far ‖(vector − typical)·spread‖ goes beyond 1; see cfrec_fast/ops/catalogue.py. The scan
// leaves a user when that cannot beat their list. With a network, a further row after the bias says how far
// its share can rise above the centre's, and it runs only for the items that may then enter the list.
//
// A team is one group, which owns some users and their sorted lists.
#pragma once

#include "core/head.h"

namespace cfrec::CFREC_LEVEL {

struct TopItems {
  static constexpr Occupancy kOccupancy{.teams = 12, .groups = 1};
  static constexpr int kUsers = Team::kScanUsers;
  static constexpr int kBlock = 32;
  static constexpr int kStrip = kPack * kLanes;
  static constexpr int kUserTile = 8;
  static constexpr float kRounding = 1e-4f;
  using Strip = Pack<kPack>;

  Head head;
  const float *vectors, *catalogue, *centre, *typical, *spread, *ceiling;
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
        centre(args.pointer<float>("centre")),
        typical(args.pointer<float>("typical")),
        spread(args.pointer<float>("spread")),
        ceiling(args.pointer<float>("ceiling")),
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
    float *centre_score, *centre_share, *excess;
    Matrix vectors, lifted;  // a user per row
    Matrix direct;           // a tile's scores before the network's share
    int32_t* owner;          // of each of those rows
    // Lists start one lane group in, behind +∞. Places are exact as floats: the limit is 2²⁴ items.
    Matrix best, places;
    Matrix hidden;
    uint32_t* seen;  // [users][blocks]
  };

  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.take(kUsers + kLanes),
            scratch.take(kUsers + kLanes),
            scratch.take(kUsers + kLanes),
            scratch.take(kUsers + kLanes),
            Matrix{scratch.take(kUsers * head.size + kLanes), head.size},
            scratch.matrix(kUsers, head.first),
            scratch.matrix(kUserTile, kStrip),
            scratch.take<int32_t>(kUserTile),
            scratch.matrix(kUsers, kLanes + k),
            scratch.matrix(kUsers, kLanes + k),
            scratch.matrix(head.network.depth > 2 ? head.network.units : 0, kStrip),
            scratch.take<uint32_t>(least<int64_t>(kUsers, users) * blocks)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t task) const {
    const int64_t first_user = task * kUsers;
    const int count = least<int64_t>(kUsers, users - first_user);
    prepare(team, work, first_user, count);
    scan(work, count, [&](int user, const Strip& strip, int place) CF_LAMBDA {
      admit(strip, place, k, work.seen + int64_t(user) * blocks, work.threshold + user,
            work.best[user] + kLanes, work.places[user] + kLanes);
    });
    each(team, count * k, [&](int i) CF_LAMBDA {
      const int user = i / k, at = kLanes + i % k;
      const float score = work.best[user][at];
      scores[first_user * k + i] = score;
      items[first_user * k + i] = score > -kInfinity ? item_at_place[int(work.places[user][at])] : -1;
    });
  }

 protected:
  // take(user, scores, place) for each strip of items in which one beats that user's threshold.
  template <class Take>
  CF_INLINE void scan(const Work& work, int count, Take take) const {
    for (int place = 0; place < blocks * kBlock; place += kStrip) {
      uint64_t open = still_open(work, count, place);
      if (!open) break;
      while (open) {
        const uint64_t past_one = open & (open - 1);
        open = past_one & (past_one - 1) ? scan_tile<kUserTile>(work, open, place, take)
                                         : scan_tile<2>(work, open, place, take);
      }
    }
  }

  CF_INLINE void prepare(Team team, const Work& work, int64_t first_user, int count) const {
    each(team, count * blocks, [&](int i) CF_LAMBDA { work.seen[i] = 0; });
    each(team, whole_lanes(count), [&](int user) CF_LAMBDA {
      work.threshold[user] = user < count ? -kInfinity : kInfinity;
      work.centre_score[user] = work.excess[user] = 0.f;
    });
    copy(team, work.vectors[0], vectors + first_user * head.size, count * head.size);
    fill(team, work.vectors[count], 1, 0.f);
    for (int user = 0; user < count; ++user) {
      head.lift_vector(team, work.vectors[user], work.lifted[user]);
      each_group(team, 1, [&](int) CF_LAMBDA { bound_scores(work, user); });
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
    const int block_size = (head.features() + 1 + (head.first > 0)) * kBlock;
    const float* start = catalogue + int64_t(place / kBlock) * block_size + place % kBlock;
    const int step = kLanes == kBlock ? block_size : kLanes;
    return [=](int feature) CF_LAMBDA { return Strip::read(start + feature * kBlock, step); };
  }

  CF_INLINE void bound_scores(const Work& work, int user) const {
    const auto at_centre = [&](int feature) CF_LAMBDA { return Single::all(centre[feature]); };
    Single total = combine<Single>(work.vectors[user], head.linear,
                                   [&](int i) CF_LAMBDA { return at_centre(head.first + i); });
    if (head.first) {
      const auto input = [&](int h) CF_LAMBDA { return at_centre(h) + Single::all(work.lifted[user][h]); };
      const Single share = head.network.forward<Single, false>(head.weights, input, work.hidden);
      const Lanes rounding = kRounding * (magnitude(share.at[0]) + magnitude(total.at[0]));
      put_once(work.centre_share + user, lane_value(share.at[0] + rounding, 0));
      total = total + share;
    }
    const float score = lane_value(total.at[0], 0);
    Lanes squares{};
    for (int i = 0; i < head.linear; i += kLanes) {
      const Lanes apart =
          before(i, head.linear, (load(work.vectors[user] + i) - load(typical + i)) * load(spread + i));
      squares += apart * apart;
    }
    put_once(work.centre_score + user, score + kRounding * most(score, -score));
    put_once(work.excess + user, most(0.f, (1.f + kRounding) * sqrtf(lane_sum(squares)) - 1.f));
  }

  // A bit for each user who may still find something from this place on.
  CF_INLINE uint64_t still_open(const Work& work, int count, int place) const {
    const float* bound = ceiling + place / 128 * 2;
    uint64_t open = 0;
    for (int user = 0; user < count; user += kLanes) {
      const Lanes reach = load(work.centre_score + user) + bound[0] + load(work.excess + user) * bound[1];
      open |= uint64_t(lanes_above(reach, load(work.threshold + user))) << user;
    }
    return open;
  }

  // Scores a strip of items for the first few of the `open` users, and returns the others.
  template <int kTile, class Take>
  CF_INLINE uint64_t scan_tile(const Work& work, uint64_t open, int place, Take take) const {
    int own[kTile], taken = 0;
    CF_UNROLL
    for (int t = 0; t < kTile; ++t, open &= open - 1) {
      own[t] = !open ? 0 : uint32_t(open) ? lowest_bit(open) : 32 + lowest_bit(open >> 32);
      taken += open != 0;
    }
    const auto feature = strip_at(place);
    Strip sums[kTile];
    const Strip bias = feature(head.features());
    CF_UNROLL
    for (int t = 0; t < kTile; ++t) sums[t] = bias;
    CF_NO_UNROLL
    for (int i = 0; i < head.linear; i += 4) {
      Strip x[4];
      CF_UNROLL
      for (int j = 0; j < 4; ++j) x[j] = feature(head.first + i + j);
      CF_UNROLL
      for (int t = 0; t < kTile; ++t) {
        const auto weights = quad(work.vectors[own[t]] + i);
        CF_UNROLL
        for (int j = 0; j < 4; ++j) sums[t].add(weights[j], x[j]);
      }
    }
    // Kept in registers across the calls below, the sums would spill.
    uint32_t waiting = 0;
    CF_UNROLL
    for (int t = 0; t < kTile; ++t) {
      if (t >= taken) continue;
      const Strip highest =
          !head.first ? sums[t]
                      : sums[t] + feature(head.features() + 1) + Strip::all(work.centre_share[own[t]]);
      if (!may_enter(work, own[t], highest)) continue;
      sums[t].write(work.direct[t]), put_once(work.owner + t, own[t]);
      waiting |= 1u << t;
    }
    sync_lanes();
    for (; waiting; waiting &= waiting - 1) offer(work, lowest_bit(waiting), place, take);
    sync_lanes();
    return open;
  }

  CF_INLINE static bool may_enter(const Work& work, int user, const Strip& strip) {
    Lanes top = strip.at[0];
    CF_UNROLL
    for (int i = 1; i < kPack; ++i) top = larger(top, strip.at[i]);
    return lanes_above(top, splat(work.threshold[user]));
  }

  CF_APART Strip network_share(int place, const float* lifted, Matrix hidden) const {
    const auto feature = strip_at(place);
    const auto input = [&](int h) CF_LAMBDA { return feature(h) + Strip::all(lifted[h]); };
    return head.network.forward<Strip, false>(head.weights, input, hidden);
  }

  template <class Take>
  CF_INLINE void offer(const Work& work, int row, int place, Take take) const {
    const int user = work.owner[row];
    Strip strip = Strip::read(work.direct[row]);
    if (head.first) strip = strip + network_share(place, work.lifted[user], work.hidden);
    if (may_enter(work, user, strip)) take(user, strip, place);
  }

  // Inserts into the sorted list without a branch per entry. Of equal scores the earlier place stays ahead.
  CF_APART static void admit(Strip strip, int first, int k, const uint32_t* seen, float* threshold,
                             float* best, float* places) {
    CF_UNROLL
    for (int i = 0; i < kPack; ++i, first += kLanes) {
      uint32_t waiting = lanes_above(strip.at[i], splat(best[k - 1]));
      if (waiting) waiting &= ~(seen[first / kBlock] >> first % kBlock);
      for (; waiting; waiting &= waiting - 1) {
        const int32_t place = first + lowest_bit(waiting);
        const Lanes score = splat(lane_value(strip.at[i], place - first));
        for (int r = whole_lanes(k) - kLanes; r >= 0; r -= kLanes) {
          const Lanes here = load(best + r), ahead = load_one_back(best + r);
          const Lanes place_here = load(places + r), place_ahead = load_one_back(places + r);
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
