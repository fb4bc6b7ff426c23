// The linearised user problem while rows leave and return, one rank-one update each.
// For a quadratic problem it is exact.
//
// Columns are whitened, Z = U⁻ᵀJ, so the system starts as the identity and its inverse stays
// I + Σ βₜ·zₜzₜᵀ. Removing row j moves the vector by A⁻¹J_j·slope_j/(1 − w_j·leverage_j).
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct LinearModel {
  int size, rows, first_pool, pool;
  int updates = 0;
  float *along, *move, *overlap, *strength;
  // The rows follow the latest update only with the next pass over them: [whether one is due, its α].
  float* due;
  // By column. A row's value is its slope, present or not; a pool item's is its score, and its weight is 1.
  float *value, *weight, *leverage, *start_value, *start_leverage, *gains;
  Matrix directions;  // zₜ
  Matrix z;

  CF_ANYWHERE LinearModel(Scratch& scratch, int size, int rows, int pool, int most_updates)
      : size(size),
        rows(rows),
        first_pool(whole_lanes(rows)),
        pool(pool),
        along(scratch.take(size)),
        move(scratch.take(size)),
        overlap(scratch.take(most_updates)),
        strength(scratch.take(most_updates)),
        due(scratch.take(2)),
        value(scratch.take(first_pool + pool)),
        weight(scratch.take(first_pool + pool)),
        leverage(scratch.take(first_pool + pool)),
        start_value(scratch.take(first_pool + pool)),
        start_leverage(scratch.take(first_pool + pool)),
        gains(scratch.take(rows)) {}

  CF_INLINE int columns() const { return first_pool + pool; }
  CF_INLINE float* scores() const { return value + first_pool; }

  // Call with the rows' start_value and weight set, and `factor` holding the system.
  CF_FUNCTION void begin(Team team, const Cholesky& factor, const Columns& source) {
    const Matrix jacobian = source.jacobian();
    factor.whiten(team, jacobian, z, columns(), [&](int r, Lanes length) CF_LAMBDA {
      store(start_leverage + r, length);
      if (r >= first_pool) store(start_value + r, load(source.score + r)), store(weight + r, splat(1.f));
    });
    rewind(team);
  }

  CF_INLINE void rewind(Team team) {
    agree(team, updates, 0);
    each_lanes(team, most(columns(), size), [&](int r) CF_LAMBDA {
      if (r < columns())
        store(value + r, load(start_value + r)), store(leverage + r, load(start_leverage + r));
      if (r < size) store(move + r, Lanes{});
      if (r == 0) put_once(due, 0.f);
    });
  }

  // How far the vector moves along A⁻¹J_j when row j leaves (sign +1) or returns (sign −1).
  CF_INLINE float stride(int row, float sign) const {
    return sign / most(1.f - sign * weight[row] * leverage[row], kSlack);
  }

  CF_FUNCTION void toggle(Team team, int row, float sign) {
    catch_up(team);
    float* direction = directions[updates];
    aim_at(team, row, direction);
    const float beta = weight[row] * stride(row, sign), alpha = value[row] * stride(row, sign);
    each_lanes(team, most(pool, size), [&](int i) CF_LAMBDA {
      if (i < size) store(move + i, load(move + i) + alpha * load(direction + i));
      if (i < pool) update(first_pool + i, combine(direction, size, z, first_pool + i), alpha, beta);
      if (i == 0) put_once(strength + updates, beta), put_once(due, 1.f), put_once(due + 1, alpha);
    });
    agree(team, updates, updates + 1);
  }

  // out += the change of the pool's scores if this row returned.
  CF_FUNCTION void preview_return(Team team, int row, float* out) const {
    catch_up(team);
    aim_at(team, row, along);
    const float alpha = value[row] * stride(row, -1.f);
    each_lanes(team, pool, [&](int i) CF_LAMBDA {
      store(out + i, load(out + i) + alpha * combine(along, size, z, first_pool + i));
    });
  }

  // Prepares `gain` for the objective Σᵢ pool_weights[i]·score[i].
  CF_FUNCTION void set_objective(Team team, const float* pool_weights) const {
    weigh_rows(team, z.from(0, first_pool), size, pool, pool_weights, along);
    apply_inverse(team, along);
    find_gains(team);
  }

  // The same for the objective whose whitened gradient, times the inverse, is in `along`.
  CF_INLINE void find_gains(Team team) const { pass_over_rows(team, along); }

  // What removing each of these rows adds to the objective.
  CF_INLINE Lanes gain(int r) const { return load(gains + r); }

 private:
  static constexpr float kSlack = 1e-4f;

  CF_INLINE void update(int r, Lanes coupling, float alpha, float beta) const {
    store(value + r, load(value + r) + alpha * load(weight + r) * coupling);
    store(leverage + r, load(leverage + r) + beta * coupling * coupling);
  }

  CF_INLINE void catch_up(Team team) const {
    if (due[0] > 0.f) pass_over_rows(team, directions[updates - 1]);
  }

  // A pass waits for memory, so the update that is due comes with it for nothing.
  CF_INLINE void pass_over_rows(Team team, const float* gradient) const {
    pass_over_rows(*this, team, gradient);
  }
  CF_APART static void pass_over_rows(LinearModel self, Team team, const float* gradient) {
    const bool is_due = self.due[0] > 0.f;
    const float* direction = is_due ? self.directions[self.updates - 1] : gradient;
    each_pack(team, self.rows, [&](int first, auto zero) CF_LAMBDA {
      using X = decltype(zero);
      X with_gradient[2] = {}, with_direction[2] = {};
      for (int k = 0; k < self.size; k += 4) {
        const auto one = quad(gradient + k), other = quad(direction + k);
        CF_UNROLL
        for (int i = 0; i < 4; ++i) {
          const X x = X::read(self.z[k + i] + first);
          with_gradient[i % 2].add(one[i], x), with_direction[i % 2].add(other[i], x);
        }
      }
      const X overlap = with_gradient[0] + with_gradient[1], coupling = with_direction[0] + with_direction[1];
      CF_UNROLL
      for (int i = 0; i < X::kSize; ++i) {
        const int r = first + i * kLanes;
        if (is_due) self.update(r, coupling.at[i], self.due[1], self.strength[self.updates - 1]);
        store(self.gains + r,
              overlap.at[i] * load(self.value + r) /
                  larger(1.f - load(self.weight + r) * load(self.leverage + r), splat(kSlack)));
      }
    });
    once(team, [&]() CF_LAMBDA { self.due[0] = 0.f; });
  }

  CF_INLINE void aim_at(Team team, int row, float* direction) const {
    each(team, size, [&](int k) CF_LAMBDA { direction[k] = z[k][row]; });
    apply_inverse(team, direction);
  }

  CF_INLINE void apply_inverse(Team team, float* x) const {
    if (updates == 0) return;
    each_group(team, updates,
               [&](int t) CF_LAMBDA { put_once(overlap + t, strength[t] * dot(directions[t], x, size)); });
    each_lanes(team, size, [&](int k) CF_LAMBDA {
      Lanes total = load(x + k);
      CF_UNROLL_4
      for (int t = 0; t < updates; ++t) total += overlap[t] * load(directions[t] + k);
      store(x + k, total);
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
