// What a set has to achieve, judged on the scores of a pool of the user's best items.
#pragma once

#include "core/collective.h"

namespace cfrec::CFREC_LEVEL {

struct Margin {
  float base;          // in units of the score
  float share;         // of how far the set moves the gap, since the estimate's error grows with that
  float share_of_one;  // on top, over the set's size: the errors of many removals average out, those of one
                       // do not

  // From [users][3].
  CF_INLINE static Margin of(const float* margins, int64_t user) {
    return {margins[3 * user], margins[3 * user + 1], margins[3 * user + 2]};
  }
  CF_INLINE Margin for_size(int size) const { return {base, share + share_of_one / most(size, 1), 0.f}; }
};

struct Verdict {
  float lead = -kInfinity;
  float surplus = -kInfinity;  // the lead beyond the margin
  float change = 0.f;          // how far the set moves the gap, either way

  CF_INLINE bool accepted() const { return surplus > 0.f; }
  CF_INLINE float in_margins() const { return lead / (lead - surplus); }
  // Near enough for a better estimate to accept it.
  CF_INLINE bool is_close() const { return surplus > -0.3f * (lead - surplus); }
};

// The item in `slot` has to pass (sign +1) or fall behind (sign −1) the rank-th best of the others.
struct Goal {
  int pool, slot, rank;
  float sign;
  int opponent;  // the slot that holds that rank in the trained model

  CF_INLINE static Goal put_first(int pool, int slot) { return {pool, slot, 1, 1.f, 0}; }
  CF_INLINE static Goal push_out(int pool, int slot, int top_n) { return {pool, slot, top_n, -1.f, top_n}; }

  CF_INLINE Lanes others(const float* scores, int i, float direction = 1.f) const {
    return positions(i) == float(slot) ? splat(-kInfinity)
                                       : before(i, pool, direction * load(scores + i), -kInfinity);
  }

  // The score to beat. Every group works it out for itself.
  CF_INLINE float bar(const float* scores) const { return bar(*this, scores); }
  CF_APART static float bar(Goal goal, const float* scores) {
    const int pool = goal.pool, rank = goal.rank;
    // Scores are peeled off from the nearer end, since a pool is little longer than the list it has to cover.
    const bool from_top = 2 * rank <= pool;
    const float direction = from_top ? 1.f : -1.f, place = from_top ? rank : pool - rank;
    for (float level = kInfinity; level > -kInfinity;) {
      Lanes next = splat(-kInfinity), peeled{};
      for (int i = 0; i < pool; i += kLanes) {
        const Lanes own = goal.others(scores, i, direction);
        peeled += own >= level ? splat(1.f) : Lanes{};
        next = larger(next, own < level ? own : splat(-kInfinity));
      }
      if (rank == 1) return direction * lane_max(next);
      if (lane_sum(peeled) >= place) return direction * level;
      level = lane_max(next);
    }
    return -kInfinity;
  }

  CF_INLINE Verdict judge(const float* scores, const float* trained, Margin margin) const {
    const float lead = sign * (scores[slot] - bar(scores));
    const float shift = scores[slot] - scores[opponent] - (trained[slot] - trained[opponent]);
    const float change = most(shift, -shift);
    return {lead, lead - margin.base - margin.share * change, change};
  }

  // weights ← the derivative of a soft lead by each score: the slot against the items near the bar.
  CF_INLINE void soft_gradient(Team team, const float* scores, float temperature, float* weights) const {
    const float level = bar(scores);
    const auto nearness = [&](int i) CF_LAMBDA {
      const Lanes own = others(scores, i);
      return own > -kInfinity ? decay(-magnitude(own - level) / temperature) : Lanes{};
    };
    Lanes total{};
    for (int i = 0; i < pool; i += kLanes) total += nearness(i);
    const float scale = -sign / lane_sum(total);
    each_lanes(team, pool, [&](int i) CF_LAMBDA {
      store(weights + i, positions(i) == float(slot) ? splat(sign) : scale * nearness(i));
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
