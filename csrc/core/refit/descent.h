// Solves a user problem again with some rows absent, by steps along v = A₀⁻¹·gradient.
//
// A line search stalls on ReLU's kinks, so the step length falls on a cosine, and is only capped by the
// Gauss-Newton step, gradientᵀv / vᵀAv. Short steps also stop in the nearest hollow, as retraining does.
#pragma once

#include "core/refit/kinks.h"

namespace cfrec::CFREC_LEVEL {

struct Schedule {
  float adaptation;  // the share of their leverage by which the history's items give way
  float softness;
  float rate, momentum;
  float yielding;  // the share of their variance by which the items follow on kinks
  // The cap and the ReLUs behind the first layer are kept for this share of the steps taken so far.
  float lag;
  int steps;

  // `schedules` is a host tensor with a row for each, as ops/refit.py orders the fields.
  static Schedule read(const Arguments& args, int index) {
    const float* row = args.pointer<float>("schedules") + 7 * index;
    return {row[0], row[1], row[2], row[4], row[6], row[5], int(row[3])};
  }

  // For the layers behind the first.
  CF_INLINE ReluSlope later_relu(const Problem& problem) const {
    return {0.f, most(softness, problem.table.band), 1};
  }
};

// The rows' losses once each item has adapted to the user's move, keeping their slopes at the trained vector:
// slope(score) becomes trained + give·(slope(score) − trained), give = 1/(1 + adaptation·item_leverage·bend).
//
// Each residual also turns its item's factors after the moving vector, which draws the vector further. That
// cancels slope²·item_feedback of λ, for moves of the vector's linear part.
struct AdaptedLoss {
  float* present;  // 1 or 0 by row
  float *trained_slope, *softening, *feedback;
  float *give, *fixed;  // for the present rows, the slope is fixed + give·slope(score)

  CF_ANYWHERE AdaptedLoss(Scratch& scratch, int rows)
      : present(scratch.take(rows)),
        trained_slope(scratch.take(rows)),
        softening(scratch.take(rows)),
        feedback(scratch.take(rows)),
        give(scratch.take(rows)),
        fixed(scratch.take(rows)) {}

  // With `rows` linearised at the trained vector. `item_leverage` may be null.
  CF_INLINE void begin(Team team, const Rows& rows, const float* item_leverage) const {
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(trained_slope + r, load(rows.slope + r));
      store(softening + r,
            item_leverage ? read_up_to(item_leverage, r, rows.count) * load(rows.bend + r) : Lanes{});
      store(feedback + r, Lanes{});
      store(present + r, splat(1.f));
    });
  }

  CF_INLINE void feed_back(Team team, const Rows& rows, const float* item_feedback, int64_t user) const {
    if (!item_feedback) return;
    const int32_t* items = rows.problem.rows + rows.problem.begin[user] * rows.problem.per;
    each(team, rows.count, [&](int r) CF_LAMBDA {
      feedback[r] = trained_slope[r] * trained_slope[r] * item_feedback[items[r]];
    });
  }

  // Takes from a system as much of the feedback as is sure to leave it regular.
  CF_INLINE void weaken(Team team, const Rows& rows, Matrix system, float penalty, bool everyone) const {
    const float taken = least(cancelled(team, rows.count, everyone), 0.75f * penalty);
    if (taken > 0.f) each(team, rows.problem.head.linear, [&](int k) CF_LAMBDA { system[k][k] -= taken; });
  }

  CF_INLINE float cancelled(Team team, int rows, bool everyone = false) const {
    return sum(team, rows, [&](int r) CF_LAMBDA {
      return load(feedback + r) * (everyone ? splat(1.f) : load(present + r));
    });
  }

  CF_INLINE Lanes give_at(float adaptation, int r) const {
    return 1.f / (1.f + adaptation * load(softening + r));
  }

  CF_INLINE void apply(Team team, int rows, float adaptation, bool everyone = false) const {
    each_lanes(team, rows, [&](int r) CF_LAMBDA {
      const Lanes here = everyone ? splat(1.f) : load(present + r), share = give_at(adaptation, r);
      store(give + r, here * share);
      store(fixed + r, here * load(trained_slope + r) * (1.f - share));
    });
  }
};

struct Descent {
  float *point, *gradient, *direction, *velocity, *anchor, *by_unit, *lifted_direction, *pull;
  float* rest;     // by row: its score, less what `through_first_layer` gives
  Matrix inverse;  // A₀⁻¹
  Kinks kinks;

  CF_ANYWHERE Descent(Scratch& scratch, const Head& head, int rows)
      : point(scratch.take(head.size)),
        gradient(scratch.take(head.size + kLanes)),
        direction(scratch.take(head.size)),
        velocity(scratch.take(head.size)),
        anchor(scratch.take(head.size)),
        by_unit(scratch.take(head.first)),
        lifted_direction(scratch.take(head.first)),
        pull(scratch.take(rows)),
        rest(scratch.take(head.first ? rows : 0)) {}

  // Apart from the constructor, so that hotter arrays can come between.
  CF_ANYWHERE void take_matrices(Scratch& scratch, const Head& head, int rows) {
    inverse = scratch.matrix(head.size, head.size);
    kinks = {scratch.matrix(head.first, rows), scratch.matrix(head.first, rows),
             scratch.matrix(head.first, rows), scratch.take(head.first ? rows : 0)};
  }

  // From rows.vector, with `interactions` present; gives the length of the move in A. If `anchored`, a linear
  // term makes rows.vector stationary while all rows are present, so that a model that has not converged
  // moves only because of the removal.
  CF_FUNCTION float run(Team team, const Rows& rows, const AdaptedLoss& loss, Schedule schedule,
                        int interactions, bool anchored) const {
    const Problem& problem = rows.problem;
    const int size = problem.head.size;
    const ReluSlope relu = schedule.later_relu(problem);
    const float cancelled = loss.cancelled(team, rows.count), turn = cosf(3.14159265f / schedule.steps);
    each_lanes(team, size, [&](int k) CF_LAMBDA {
      store(point + k, load(rows.vector + k)), store(anchor + k, Lanes{}), store(velocity + k, Lanes{});
    });
    Matrix through = kinks.through;
    float cap = 0.f, cosine = 1.f, earlier = turn;
    for (int step = anchored ? -1 : 0, next_fresh = 0;; ++step) {
      const bool is_over = step == schedule.steps, is_fresh = step < 0 || step == next_fresh;
      if (step <= 0) loss.apply(team, rows.count, schedule.adaptation, step < 0);
      const float penalty = problem.penalty(step < 0 ? rows.count / problem.per : interactions);
      if (!is_over) {
        const Columns& columns = rows.columns;
        problem.head.lift_vector(team, point, columns.lifted);
        if (is_fresh && step > 0) through = pass_through_network(team, rows, relu);
        const float* scores = !is_fresh ? nullptr : step > 0 ? columns.score : kinks.score;
        find_gradient(team, rows, loss, through, scores, penalty, cancelled);
      }
      if (step < 0) {
        copy(team, anchor, gradient, size);
        continue;
      }
      each_lanes(team, size, [&](int k) CF_LAMBDA {
        store(direction + k,
              is_over ? load(point + k) - load(rows.vector + k) : combine(gradient, size, inverse, k));
      });
      if (is_fresh || is_over) {
        const float bending = bending_along_direction(team, rows, loss, through, penalty);
        if (is_over) return sqrtf(bending);
        cap = bending > 0.f ? dot(gradient, direction, size) / bending : 0.f;
      }
      const float length = least(schedule.rate * 0.5f * (1.f + cosine), cap);
      each_lanes(team, size, [&](int k) CF_LAMBDA {
        const Lanes stride = schedule.momentum * load(velocity + k) + length * load(direction + k);
        store(velocity + k, stride), store(point + k, load(point + k) - stride);
      });
      const float next = 2.f * turn * cosine - earlier;
      earlier = cosine, cosine = next;
      if (is_fresh) next_fresh += 1 + int(schedule.lag * (step + 1.5f));
    }
  }

  // Where a retraining ends that can move each coordinate of `start` by `reach` at most.
  CF_INLINE void within_reach(Team team, const float* start, int size, float reach, float* out) const {
    each(team, size, [&](int k) CF_LAMBDA {
      const float move = point[k] - start[k], square = (move / reach) * (move / reach);
      out[k] = point[k] - move * (1.f - 1.f / sqrtf(sqrtf(1.f + square * square)));
    });
  }

 private:
  // While no later ReLU changes, a row's score is linear in the first layer's activations. Its derivatives by
  // those are kept as `through`, and a step then costs the same for a network of any depth.
  CF_INLINE Matrix pass_through_network(Team team, const Rows& rows, ReluSlope relu) const {
    const Columns& columns = rows.columns;
    each_lanes(team, columns.head.first ? rows.count : 0, [&](int r) CF_LAMBDA {
      columns.evaluate(point, r);
      columns.differentiate(relu, r);
    });
    return columns.hidden;
  }

  CF_INLINE Lanes through_first_layer(const Columns& columns, Matrix through, int r) const {
    Lanes sums[4] = {combine(point, columns.head.linear, columns.jacobian(), r)};
    for (int k = 0; k < columns.head.first; k += 4) {
      CF_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[i] += load(through[k + i] + r) *
                   positive_part(load(columns.features[k + i] + r) + columns.lifted[k + i]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  CF_INLINE Lanes by_lifted(const Columns& columns, Matrix through, int k, int r) const {
    return load(through[k] + r) * kinks.slope(columns.lifted, k, r);
  }

  // `scores` are the rows' true ones, if `through` is new.
  CF_INLINE void find_gradient(Team team, const Rows& rows, const AdaptedLoss& loss, Matrix through,
                               const float* scores, float penalty, float cancelled) const {
    const Problem& problem = rows.problem;
    const Head& head = problem.head;
    const Columns& columns = rows.columns;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      const Lanes moving = through_first_layer(columns, through, r);
      if (scores && head.first) store(rest + r, load(scores + r) - moving);
      const Lanes score = moving + load((head.first ? rest : columns.bias) + r);
      store(pull + r, load(loss.fixed + r) + load(loss.give + r) * rows.slope_at(score, r));
    });
    // Summing over the rows before lifting back spares building the Jacobian.
    weigh_rows(team, columns.jacobian(), head.linear, rows.count, pull, gradient);
    row_sums(
        team, head.first, rows.count,
        [&](int k, int r) CF_LAMBDA { return by_lifted(columns, through, k, r) * load(pull + r); },
        [&](int k, float total) CF_LAMBDA { by_unit[k] = total; });
    each_lanes(team, head.embedded, [&](int m) CF_LAMBDA {
      store(gradient + head.linear + m, combine(by_unit, head.first, head.lift, m));
    });
    each_lanes(team, head.size, [&](int k) CF_LAMBDA {
      const Lanes stiffness = problem.damping - before(k, head.linear, splat(cancelled));
      const Lanes prior =
          problem.prior_times(point, penalty, k) + stiffness * (load(point + k) - load(rows.vector + k));
      store(gradient + k, load(gradient + k) + prior - load(anchor + k));
    });
  }

  // vᵀAv
  CF_INLINE float bending_along_direction(Team team, const Rows& rows, const AdaptedLoss& loss,
                                          Matrix through, float penalty) const {
    const Problem& problem = rows.problem;
    const Head& head = problem.head;
    const Columns& columns = rows.columns;
    head.lift_vector(team, direction, lifted_direction);
    return sum(team, most(rows.count, head.size), [&](int r) CF_LAMBDA {
      Lanes total{};
      if (r < head.size)
        total = before(r, head.size,
                       load(direction + r) * problem.prior_times(direction, penalty + problem.damping, r));
      if (r >= rows.count) return total;
      const auto unit = [&](int k) CF_LAMBDA { return Single{by_lifted(columns, through, k, r)}; };
      const Lanes change = combine(direction, head.linear, columns.jacobian(), r) +
                           combine<Single>(lifted_direction, head.first, unit).at[0];
      return total + load(loss.give + r) * load(rows.bend + r) * change * change;
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
