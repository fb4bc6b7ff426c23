// How far an error in the refitted vector can move the gap between a goal's item and each rival.
//
// Such errors grow with the vector's move, and lie where the history holds the vector least. So a rival's
// exposure is ‖J_item − J_rival‖ in A⁻¹ times ‖move‖ in A: a rival much like the item needs little margin.
#pragma once

#include "core/dense.h"
#include "core/refit/goal.h"

namespace cfrec::CFREC_LEVEL {

struct Exposure {
  float* distance;     // by pool item
  float* handicapped;  // the scores of the last `judge`, with each rival's margin in its favour

  CF_ANYWHERE Exposure(Scratch& scratch, int pool)
      : distance(scratch.take(pool)), handicapped(scratch.take(pool)) {}

  // From the pool's whitened Jacobians.
  CF_FUNCTION void measure(Team team, const Goal& goal, Matrix z, int size) const {
    each_lanes(team, goal.pool, [&](int i) CF_LAMBDA {
      Lanes square{};
      CF_UNROLL_4
      for (int k = 0; k < size; ++k) {
        const Lanes apart = load(z[k] + i) - z[k][goal.slot];
        square += apart * apart;
      }
      store(distance + i, square * rough_inverse_root(square + kTiny));
    });
  }

  // The rival that counts is the one whose lead is the smallest multiple of its own margin. The verdict's
  // `change` is such that the lead is that multiple of the margin.
  CF_FUNCTION Verdict judge(Team team, const Goal& goal, const float* scores, float move,
                            Margin margin) const {
    each_lanes(team, goal.pool, [&](int i) CF_LAMBDA {
      store(handicapped + i, load(scores + i) + goal.sign * margin.share * move * load(distance + i));
    });
    const float own = scores[goal.slot], lead = goal.sign * (own - goal.bar(scores));
    const float base = margin.base / most(margin.share, kTiny);
    Lanes largest{};
    for (int i = 0; i < goal.pool; i += kLanes) {
      const Lanes ahead = goal.sign * (own - goal.others(scores, i));
      const Lanes part = ahead == lead ? splat(1.f) : ahead > lead ? most(lead, 0.f) / ahead : Lanes{};
      const Lanes change = part * move * load(distance + i) - (1.f - part) * base;
      largest = part > 0.f ? larger(largest, change) : largest;
    }
    const float change = lane_max(largest);
    return {lead, lead - margin.base - margin.share * change, change};
  }

 private:
  static constexpr float kTiny = 1e-30f;
};

}  // namespace cfrec::CFREC_LEVEL
