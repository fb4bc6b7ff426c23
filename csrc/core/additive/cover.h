// A small set of interactions whose gains, added up, lift at least `need` of some leads above zero.
#pragma once

#include "core/task.h"

namespace cfrec::CFREC_LEVEL {

struct Cover {
  // Past this size, trying every pair of a set costs more than the rest of the search.
  static constexpr int kLargestToPair = 64;
  static constexpr int kShortlist = 12;

  Matrix gains;         // [lead][interaction]
  float *start, *rate;  // each lead with nothing removed, and its largest gain
  float *lead, *trial, *weight, *unused;
  int32_t *set, *shortlist, *path;
  int count, leads = 0, need = 0, size = 0;

  CF_ANYWHERE static Cover plan(Scratch& scratch, int leads, int count) {
    Cover cover;
    cover.start = scratch.take(leads), cover.rate = scratch.take(leads), cover.lead = scratch.take(leads);
    cover.trial = scratch.take(leads), cover.weight = scratch.take(leads), cover.unused = scratch.take(count);
    cover.set = scratch.take<int32_t>(count), cover.path = scratch.take<int32_t>(kShortlist);
    cover.shortlist = scratch.take<int32_t>(kShortlist), cover.gains = scratch.matrix(leads, count);
    cover.count = count;
    return cover;
  }

  // Greedy on the shortfalls of the nearest leads, and then as small as single exchanges make it.
  // `in_steps` measures each shortfall by its lead's rate, and minds the largest most.
  // Leaves `size` at `limit` if that stopped it.
  CF_FUNCTION bool search(Team team, const float* open, int limit, bool in_steps) {
    copy(team, unused, open, whole_lanes(count));
    for (size = 0;; ++size) {
      settle(team);
      if (size > 0 && are_enough(team, lead, 0.f)) break;
      if (size == limit) return false;
      const float shortfall = weigh(team, in_steps);
      const Best next = best_step(team, lead, in_steps);
      if (!(next.value > -shortfall)) return false;
      once(team, [&]() CF_LAMBDA { set[size] = next.position, unused[next.position] = 0.f; });
    }
    for (int before = 0; before != size;) {
      before = size;
      for (int i = size - 1; i >= 0 && size > 1; --i) shrink_at(team, least(i, size - 1));
    }
    return true;
  }

  // Tries subsets of the most promising interactions, each with any last one, for a set of at most `limit`.
  // Each subset takes one from `budget`.
  CF_FUNCTION bool enumerate(Team team, const float* open, int limit, int& budget) {
    const int listed = make_shortlist(team, open);
    fill(team, weight, leads, 0.f);
    copy(team, unused, open, whole_lanes(count));
    for (size = 0; budget-- > 0;) {
      settle(team);
      if (const Best last = are_enough(team, lead, 1.f) ? best_step(team, lead, false) : Best{};
          last.value > 0.f) {
        once(team, [&]() CF_LAMBDA { set[size] = last.position; });
        ++size;
        return true;
      }
      int next = size + 2 <= limit && are_enough(team, lead, limit - size) ? (size ? path[size - 1] + 1 : 0)
                                                                           : listed;
      while (next == listed) {
        if (size-- == 0) return false;
        once(team, [&]() CF_LAMBDA { unused[set[size]] = 1.f; });
        next = path[size] + 1;
      }
      once(team,
           [&]() CF_LAMBDA { path[size] = next, set[size] = shortlist[next], unused[set[size]] = 0.f; });
      ++size;
    }
    return false;
  }

 private:
  // By the shares of the shortfalls that each makes up.
  CF_INLINE int make_shortlist(Team team, const float* open) const {
    each_lanes(team, count, [&](int h) CF_LAMBDA {
      Lanes promise{};
      for (int c = 0; c < leads; ++c) {
        const Lanes share = positive_part(load(gains[c] + h)) * (start[c] < 0.f ? -1.f / start[c] : 0.f);
        promise += share < 1.f ? share : splat(1.f);
      }
      store(unused + h, load(open + h) > 0.f ? promise : splat(-1.f));
    });
    for (int listed = 0; listed < kShortlist; ++listed) {
      const Best best = arg_max(team, count, [&](int h) CF_LAMBDA { return load(unused + h); });
      if (!(best.value >= 0.f)) return listed;
      once(team, [&]() CF_LAMBDA { shortlist[listed] = best.position, unused[best.position] = -1.f; });
    }
    return kShortlist;
  }

  CF_INLINE void settle(Team team) const {
    each(team, leads, [&](int c) CF_LAMBDA {
      float total = start[c];
      for (int i = 0; i < size; ++i) total += gains[c][set[i]];
      lead[c] = total;
    });
  }

  // With `steps` more of each one's largest gain.
  CF_INLINE bool are_enough(Team team, const float* values, float steps) const {
    return need <= sum(team, leads, [&](int c) CF_LAMBDA {
             return before(c, leads, load(values + c) + steps * load(rate + c) > 0.f ? splat(1.f) : Lanes{});
           });
  }

  // Gives a weight to the `need` nearest leads, and what their shortfalls cost now.
  CF_INLINE float weigh(Team team, bool in_steps) const {
    each(team, leads, [&](int c) CF_LAMBDA { trial[c] = in_steps ? lead[c] / rate[c] : lead[c]; });
    each(team, leads, [&](int c) CF_LAMBDA {
      int nearer = 0;
      for (int other = 0; need < leads && other < leads; ++other) nearer += trial[other] > trial[c];
      weight[c] = nearer >= need ? 0.f : in_steps ? 1.f / rate[c] : 1.f;
    });
    return sum(team, leads, [&](int c) CF_LAMBDA {
      return before(c, leads, cost(load(weight + c) * load(lead + c), in_steps));
    });
  }

  CF_INLINE static Lanes cost(Lanes weighted_lead, bool in_steps) {
    const Lanes shortfall = positive_part(-weighted_lead);
    return in_steps ? shortfall * (1.f + shortfall) : shortfall;
  }

  // Above zero for an interaction that completes the set, and else minus the cost that is left.
  CF_FUNCTION Best best_step(Team team, const float* from, bool in_steps) const {
    return arg_max(team, count, [&](int h) CF_LAMBDA {
      Lanes met{}, left{};
      for (int c = 0; c < leads; ++c) {
        const Lanes after = from[c] + load(gains[c] + h);
        met += after > 0.f ? splat(1.f) : Lanes{};
        left += cost(weight[c] * after, in_steps);
      }
      return load(unused + h) > 0.f ? (met >= float(need) ? met : -left) : splat(-kInfinity);
    });
  }

  // Drops this member, or puts one interaction in the place of it and an earlier one, if that still does.
  CF_INLINE void shrink_at(Team team, int i) {
    for (int j = i; j >= (size <= kLargestToPair ? 0 : i); --j) {
      each(team, leads, [&](int c) CF_LAMBDA {
        trial[c] = lead[c] - gains[c][set[i]] - (j < i ? gains[c][set[j]] : 0.f);
      });
      if (!are_enough(team, trial, j < i)) continue;
      const Best next = j < i ? best_step(team, trial, false) : Best{1.f, set[i]};
      if (!(next.value > 0.f)) continue;
      --size;
      once(team, [&]() CF_LAMBDA {
        unused[set[j]] = 1.f, unused[next.position] = 0.f, set[j] = next.position;
        unused[set[i]] = 1.f, set[i] = set[size];
      });
      return settle(team);
    }
  }
};

}  // namespace cfrec::CFREC_LEVEL
