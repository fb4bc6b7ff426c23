// Reasons: for each item of a user's list, the few interactions that raise its score most.
#pragma once

#include "core/refit/estimate.h"

namespace cfrec::CFREC_LEVEL {

struct Named {
  const uint8_t* removable;  // by interaction; null means all
  int32_t* positions;        // [users][n][size] in the history; past the last they stay as they were
  float* falls;
  int n, size;

  explicit Named(const Arguments& args)
      : removable(args.pointer<uint8_t>("removable")),
        positions(args.pointer<int32_t>("positions")),
        falls(args.pointer<float>("falls")),
        n(args.size("positions", 1)),
        size(args.size("positions", 2)) {}

  CF_INLINE int32_t* of(int64_t user, int item) const { return positions + (user * n + item) * size; }

  CF_INLINE void mark_removable(Team team, float* open, int64_t begin, int length) const {
    each(team, whole_lanes(length),
         [&](int j) CF_LAMBDA { open[j] = j < length && (!removable || removable[begin + j]); });
  }

  // Names the open interactions with the largest support above zero, and spoils `support`.
  CF_INLINE int choose(Team team, int64_t user, int item, float* support, const float* open,
                       int length) const {
    for (int count = 0; count < size; ++count) {
      const Best best = arg_max(
          team, length, [&](int j) CF_LAMBDA { return load(open + j) > 0.f ? load(support + j) : Lanes{}; });
      if (!(best.value > 0.f)) return count;
      once(team, [&]() CF_LAMBDA {
        support[best.position] = 0.f, of(user, item)[count] = best.position;
        falls[(user * n + item) * size + count] = best.value;
      });
    }
    return size;
  }
};

// By how much, beyond the margin, each item falls out of the first n of a pool without its reasons.
struct Stakes {
  const int32_t* pool;  // [users][capacity], best first; negative past a user's last
  float* surplus;       // [users][n] like `entering`; NaN where the numbers broke down
  int32_t* entering;    // the best slot beyond the list
  int n, capacity;

  explicit Stakes(const Arguments& args)
      : pool(args.pointer<int32_t>("pool")),
        surplus(args.pointer<float>("surplus")),
        entering(args.pointer<int32_t>("entering")),
        n(args.size("surplus", 1)),
        capacity(args.size("pool", 1)) {}

  CF_INLINE const int32_t* pool_of(int64_t user) const { return pool + user * capacity; }
  CF_INLINE int pool_size(int64_t user) const {
    int items = 0;
    while (items < capacity && pool_of(user)[items] >= 0) ++items;
    return items;
  }

  CF_INLINE void put(Team team, int64_t user, int item, const float* scores, int items, float beyond) const {
    const Best next = arg_max(team, items, [&](int i) CF_LAMBDA {
      return positions(i) < float(n) ? splat(-kInfinity) : before(i, items, load(scores + i), -kInfinity);
    });
    once(team,
         [&]() CF_LAMBDA { surplus[user * n + item] = beyond, entering[user * n + item] = next.position; });
  }
};

// From a block [n][history] of influence for each user.
struct Strongest {
  static constexpr Occupancy kOccupancy{.teams = 32, .groups = 1};

  Named named;
  const float* influence;
  const int64_t *begin, *length, *start;

  explicit Strongest(const Arguments& args)
      : named(args),
        influence(args.pointer<float>("influence")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        start(args.pointer<int64_t>("start")) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float *open, *support;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int count) const {
    return {scratch.take(count), scratch.take(count)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t user) const {
    const int count = length[user];
    named.mark_removable(team, work.open, begin[user], count);
    for (int item = 0; item < named.n; ++item) {
      copy(team, work.support, influence + start[user] * named.n + int64_t(item) * count, count);
      named.choose(team, user, item, work.support, work.open, count);
    }
  }
};

// For quadratic problems, where one factorisation serves the whole list.
struct RefitReasons {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr bool kSharesWork = true;

  RefitSettings settings;
  Named named;
  Stakes stakes;

  explicit RefitReasons(const Arguments& args) : settings(args), named(args), stakes(args) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float *open, *support;
    Estimate<true> estimate;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    return {scratch.take(length), scratch.take(length),
            Estimate<true>(scratch, settings, length, stakes.capacity, least(named.size, length))};
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    Estimate<true>& estimate = work.estimate;
    const LinearModel& linear = estimate.linear;
    const int length = estimate.length, n = named.n, items = stakes.pool_size(user);
    if (items == 0 || length == 0) return;
    if (!estimate.begin(team, user, stakes.pool_of(user), items))
      return each(team, n, [&](int item) CF_LAMBDA { stakes.surplus[user * n + item] = NAN; });
    named.mark_removable(team, work.open, settings.problem.begin[user], length);

    for (int item = 0; item < least(n, items); ++item) {
      estimate.reset(team);
      each(team, linear.size,
           [&](int k) CF_LAMBDA { linear.along[k] = -linear.z[k][linear.first_pool + item]; });
      linear.find_gains(team);
      each_lanes(team, length, [&](int j) CF_LAMBDA { store(work.support + j, linear.gain(j)); });
      const int count = named.choose(team, user, item, work.support, work.open, length);
      if (count == 0 || count == length || items <= n) continue;
      for (int i = 0; i < count; ++i) estimate.toggle(team, named.of(user, item)[i], 1.f);
      const Verdict verdict = estimate.guess(team, Goal::push_out(items, item, n));
      stakes.put(team, user, item, linear.scores(), items, verdict.surplus);
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
