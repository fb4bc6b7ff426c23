// The slope of the first layer's ReLUs while the items give way.
//
// Where crossing a kink would raise a row's loss, its item follows the vector and keeps the unit on the kink,
// until the pull outweighs what that costs the item. So the slope changes late and gradually, over a width of
// slope·∂score/∂activation·variance. Where crossing lowers the loss, nothing holds the unit back.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct Kinks {
  Matrix offset, steepness;  // by unit and row
  // ∂score/∂activation and the score at the trained vector, where every refit starts.
  Matrix through;
  float* score;

  // With `rows` linearised at the trained vector. `variance`, [items][units], may be null.
  CF_FUNCTION void begin(Team team, const Rows& rows, int64_t user, const float* variance, float yielding,
                         ReluSlope relu) const {
    const Columns& columns = rows.columns;
    const int64_t units = columns.head.first;
    const int32_t* items = rows.problem.rows + rows.problem.begin[user] * rows.problem.per;
    const float least_width = 4.f * relu.softness;
    each_lanes(team, units ? rows.count : 0, [&](int r) CF_LAMBDA {
      store(score + r, columns.evaluate(rows.vector, r));
      columns.differentiate(relu, r);
      if (variance) {
        read_columns(
            units,
            [&](auto read, int lane, int k)
                CF_LAMBDA { return read(variance + items[least(r + lane, rows.count - 1)] * units + k); },
            [&](int k, Lanes x) CF_LAMBDA { store(offset[k] + r, x); });
      }
      const Lanes pull = yielding * load(rows.slope + r);
      for (int k = 0; k < units; ++k) {
        const Lanes own = load(columns.features[k] + r);
        const Lanes width =
            variance ? positive_part(pull * load(columns.hidden[k] + r)) * load(offset[k] + r) : Lanes{};
        const Lanes side = clamped(0.5f + (own + columns.lifted[k]) * (1.f / least_width)) - 0.5f;
        const Lanes steep = 1.f / (least_width + width);
        store(through[k] + r, load(columns.hidden[k] + r));
        store(steepness[k] + r, steep), store(offset[k] + r, 0.5f + (own + side * width) * steep);
      }
    });
  }

  CF_INLINE Lanes slope(const float* lifted, int k, int r) const {
    return clamped(load(offset[k] + r) + lifted[k] * load(steepness[k] + r));
  }

 private:
  CF_INLINE static Lanes clamped(Lanes x) { return smaller(positive_part(x), splat(1.f)); }
};

}  // namespace cfrec::CFREC_LEVEL
