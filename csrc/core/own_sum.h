// Proposes which of a LightGCN user's edges to remove, and in what order, with all other nodes held fixed.
//
// The user's vector is then  α_0·own + Σ weight·message / √(degree of the item · degree of the user).  Times
// the root of the user's degree, the gap between two items is a sum over the history, but for the term of
// `own`. The gaps start from exact scores, so a second proposal corrects the first.
#pragma once

#include "core/dense.h"

namespace cfrec::CFREC_LEVEL {

struct OwnSum {
  static constexpr Occupancy kOccupancy{.teams = 8, .groups = 2};
  static constexpr float kFar = 1e30f;

  const int64_t *begin, *length, *user, *focus, *room;
  const int32_t *items, *removed, *pool;
  const uint8_t* removable;
  const float *values, *layers, *table, *alpha, *scores;
  const double* degrees;
  int32_t *removals, *enough;
  int nodes, dim, first_item, slots, removed_width, width, need;
  bool joins, targeted;
  float reach;

  explicit OwnSum(const Arguments& args)
      : begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        user(args.pointer<int64_t>("user")),
        focus(args.pointer<int64_t>("focus")),
        room(args.pointer<int64_t>("room")),
        items(args.pointer<int32_t>("items")),
        removed(args.pointer<int32_t>("removed")),
        pool(args.pointer<int32_t>("pool")),
        removable(args.pointer<uint8_t>("removable")),
        values(args.pointer<float>("values")),
        layers(args.pointer<float>("layers")),
        table(args.pointer<float>("table")),
        alpha(args.pointer<float>("alpha")),
        scores(args.pointer<float>("scores")),
        degrees(args.pointer<double>("degrees")),
        removals(args.pointer<int32_t>("removals")),
        enough(args.pointer<int32_t>("enough")),
        nodes(args.size("layers", 1)),
        dim(args.size("layers", 2)),
        first_item(args.number("first_item")),
        slots(args.size("pool", 1)),
        removed_width(args.size("removed", 1)),
        width(args.size("removals", 1)),
        need(args.number("need")),
        joins(args.number("joins")),
        targeted(args.number("targeted")),
        reach(args.number("reach")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    int count;
    float *gap, *own, *steps;  // by slot. A rival is on the right side of the focus once its gap is above 0
    int* group;
    float *weight, *closed, *spare;  // by position. `closed` is −∞ where it cannot be removed
    Matrix gains, messages;
  };

  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {count,
            scratch.take(slots),
            scratch.take(slots),
            scratch.take(slots),
            scratch.take<int>(slots),
            scratch.take(count),
            scratch.take(count),
            scratch.take(count),
            scratch.matrix(slots, count),
            scratch.matrix(dim, count)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    const float root = prepare(team, work, index);
    const int limit = least<int64_t>(room[index], width),
              group = choose_group(team, work, index, root, limit);
    float largest = 0.f;
    for (int member = 0; member < group; ++member) {
      const float* gains = work.gains[work.group[member]];
      const auto open = [&](int r) CF_LAMBDA { return load(gains + r) + load(work.closed + r); };
      largest = most(largest, arg_max(team, work.count, open).value);
    }

    // Each removal is the one that leaves the least squared distance from a bar a little beyond the goal.
    int size = 0, closest = 0;
    float peak = -kInfinity;
    for (float lost = 0.f; size < limit && (peak <= 0.f || size < 2 * closest + 2); ++size) {
      const float curve = bend(root, lost), bar = most(0.f, worst(work, group, curve)) + reach * largest;
      const Best best = arg_max(team, work.count, [&](int r) CF_LAMBDA {
        Lanes progress = load(work.closed + r);
        for (int member = 0; member < group; ++member) {
          const int slot = work.group[member];
          const float left = bar - work.gap[slot] - curve * work.own[slot], before = most(left, 0.f);
          const Lanes after = positive_part(left - load(work.gains[slot] + r));
          progress += (before - after) * (before + after);
        }
        return progress;
      });
      if (!(best.value > -kInfinity)) break;
      each(team, slots, [&](int slot) CF_LAMBDA { work.gap[slot] += work.gains[slot][best.position]; });
      once(team, [&]() CF_LAMBDA {
        work.closed[best.position] = -kInfinity;
        removals[index * width + size] = best.position;
      });
      lost += work.weight[best.position];
      const float gap = worst(work, group, bend(root, lost));
      if (peak <= 0.f && gap > peak) peak = gap, closest = size + 1;
    }
    each(team, width - size, [&](int i) CF_LAMBDA { removals[index * width + size + i] = -1; });
    once(team, [&]() CF_LAMBDA { enough[index] = closest; });
  }

 private:
  // How far the root of the degree lies from its tangent, which the gains include.
  CF_INLINE static float bend(float root, float lost) {
    return sqrtf(most(root * root - lost, 0.f)) - root + 0.5f * lost / root;
  }

  CF_INLINE static float worst(const Work& work, int group, float curve) {
    float gap = kFar;
    for (int i = 0; i < group; ++i)
      gap = least(gap, work.gap[work.group[i]] + curve * work.own[work.group[i]]);
    return gap;
  }

  // Gives the root of the user's degree.
  CF_INLINE float prepare(Team team, const Work& work, int64_t index) const {
    const int64_t start = begin[index];
    const int32_t* rivals = pool + index * slots;
    const auto vector = [&](int k, int item)
                            CF_LAMBDA { return layers + (int64_t(k) * nodes + first_item + item) * dim; };
    each(team, whole_lanes(work.count), [&](int i) CF_LAMBDA {
      const bool exists = i < work.count;
      const float weight = work.weight[i] = !exists ? 0.f : values ? values[start + i] : 1.f;
      work.closed[i] = weight > 0.f && (!removable || removable[start + i]) ? 0.f : -kInfinity;
      const float degree = exists ? degrees[first_item + items[start + i]] + (joins ? weight : 0.f) : 0.f;
      work.spare[i] = weight > 0.f ? weight / sqrtf(degree) : 0.f;
    });
    each(team, removed_width, [&](int i) CF_LAMBDA {
      if (const int at = removed[index * removed_width + i]; at >= 0 && at < work.count)
        work.weight[at] = 0.f, work.closed[at] = -kInfinity;
    });
    const float degree = sum(team, work.count, [&](int r) CF_LAMBDA { return load(work.weight + r); });
    const float root = sqrtf(most(degree, 1e-30f)), sign = targeted ? -1.f : 1.f;
    each_lanes(team, work.count, [&](int r) CF_LAMBDA {
      read_columns(
          dim,
          [&](auto read, int lane, int k)
              CF_LAMBDA { return read(vector(1, items[start + least(r + lane, work.count - 1)]) + k); },
          [&](int k, Lanes column) CF_LAMBDA { store(work.messages[k] + r, column * load(work.spare + r)); });
    });
    const float *own = table + user[index] * dim, *moving = vector(0, most(rivals[focus[index]], 0));
    each_lanes(team, work.count,
               [&](int r) CF_LAMBDA { store(work.spare + r, combine(moving, dim, work.messages, r)); });
    each_group(team, slots, [&](int slot) CF_LAMBDA {
      const float* rival = vector(0, most(rivals[slot], 0));
      const float of_own = sign * alpha[0] * (dot(own, rival, dim) - dot(own, moving, dim));
      put_once(work.own + slot, of_own);
      put_once(work.gap + slot,
               sign * root * (scores[index * slots + slot] - scores[index * slots + focus[index]]));
      for (int r = 0; r < work.count; r += kLanes) {
        const Lanes apart = load(work.spare + r) - combine(rival, dim, work.messages, r);
        store(work.gains[slot] + r, sign * apart - 0.5f * of_own / root * load(work.weight + r));
      }
    });
    return root;
  }

  // The rivals to work on: for a target all, and otherwise the `need` that the fewest removals bring ahead.
  CF_INLINE int choose_group(Team team, const Work& work, int64_t index, float root, int limit) const {
    int rivals = 0, bound = limit;
    for (int slot = 0; slot < slots; ++slot) {
      const bool is_rival = slot != focus[index] && pool[index * slots + slot] >= 0;
      const float steps = !is_rival  ? kInfinity
                          : targeted ? 0.f
                                     : steps_to_pass(team, work, slot, root, bound);
      once(team, [&]() CF_LAMBDA { work.steps[slot] = steps; });
      rivals += is_rival;
      if (need == 1 && steps < bound) bound = most(steps, 0.f) + 1;
    }
    each(team, slots, [&](int slot) CF_LAMBDA {
      int place = 0;
      for (int other = 0; other < slots; ++other)
        place +=
            work.steps[other] < work.steps[slot] || (work.steps[other] == work.steps[slot] && other < slot);
      work.group[place] = slot;
    });
    return targeted ? rivals : least(rivals, need);
  }

  // With a fraction for the last one. Where `bound` do not suffice, beyond it by the share of the gap that is
  // left.
  CF_INLINE float steps_to_pass(Team team, const Work& work, int slot, float root, int bound) const {
    float sum = work.gap[slot], peak = sum, lost = 0.f;
    if (sum > 0.f) return -sum;
    each_lanes(team, work.count, [&](int r) CF_LAMBDA {
      store(work.spare + r, load(work.gains[slot] + r) + load(work.closed + r));
    });
    for (int step = 0; step < bound; ++step) {
      const Best best = arg_max(team, work.count, [&](int r) CF_LAMBDA { return load(work.spare + r); });
      if (!(best.value > -kInfinity)) break;
      sum += best.value, lost += work.weight[best.position];
      const float gap = sum + bend(root, lost) * work.own[slot];
      if (gap > 0.f) return least(kFar, step + peak / (peak - gap));
      peak = most(peak, gap);
      once(team, [&]() CF_LAMBDA { work.spare[best.position] = -kInfinity; });
    }
    return least(
        kFar,
        width + 1 + peak / (work.gap[slot] - 1e-30f));  // NaN becomes kFar, so that the slots always sort
  }
};

}  // namespace cfrec::CFREC_LEVEL
