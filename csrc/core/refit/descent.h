// Solves a user problem again with some rows absent, by steps along v = A₀⁻¹·gradient.
//
// A line search stalls on ReLU's kinks, so the step length falls on a cosine, and is only capped by the
// Gauss-Newton step, gradientᵀv / vᵀAv.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

// One way to refit. A set has to convince several, because a search finds the errors of any single one.
struct Schedule {
  float adaptation;  // the share of their leverage by which the history's items give way
  float softness;
  float rate;
  int steps;

  // `schedules` is a host tensor with a row of these four numbers for each.
  static Schedule read(const Arguments& args, int index) {
    const float* row = args.pointer<float>("schedules") + 4 * index;
    return {row[0], row[1], row[2], int(row[3])};
  }
};

// The rows' losses once each item has adapted to the user's move, keeping their slopes at the trained vector:
// slope(score) becomes trained + give·(slope(score) − trained), give = 1/(1 + adaptation·item_leverage·bend).
struct AdaptedLoss {
  float* present;  // 1 or 0 by row
  float *trained_slope, *softening;
  float *give, *fixed;  // for the present rows, the slope is fixed + give·slope(score)

  CF_ANYWHERE AdaptedLoss(Scratch& scratch, int rows)
      : present(scratch.take(rows)),
        trained_slope(scratch.take(rows)),
        softening(scratch.take(rows)),
        give(scratch.take(rows)),
        fixed(scratch.take(rows)) {}

  // With `rows` linearised at the trained vector. `item_leverage` may be null.
  CF_INLINE void begin(Team team, const Rows& rows, const float* item_leverage) const {
    each(team, rows.first_extra(), [&](int r) CF_LAMBDA {
      trained_slope[r] = rows.slope[r];
      softening[r] = item_leverage && r < rows.count ? item_leverage[r] * rows.bend[r] : 0.f;
    });
    fill(team, present, rows.count, 1.f);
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
  float *point, *gradient, *direction, *anchor, *by_unit, *pull;
  Matrix inverse;  // A₀⁻¹

  CF_ANYWHERE Descent(Scratch& scratch, const Head& head, int rows)
      : point(scratch.take(head.size)),
        gradient(scratch.take(head.size + kLanes)),
        direction(scratch.take(head.size)),
        anchor(scratch.take(head.size)),
        by_unit(scratch.take(head.first)),
        pull(scratch.take(rows)) {}

  // From `start` or else rows.vector, with `interactions` present. If `anchored`, a linear term makes
  // rows.vector stationary while all rows are present, so that a model that has not converged moves only
  // because of the removal.
  CF_FUNCTION void run(Team team, const Rows& rows, const AdaptedLoss& loss, Schedule schedule,
                       int interactions, bool anchored, const float* start = nullptr) const {
    const Problem& problem = rows.problem;
    const int size = problem.head.size;
    const ReluSlope relu = problem.relu(schedule.softness);
    copy(team, point, rows.vector, size);
    fill(team, anchor, size, 0.f);
    for (int step = anchored ? -1 : 0; step < schedule.steps; ++step) {
      if (step == 0 && start) copy(team, point, start, size);
      if (step <= 0) loss.apply(team, rows.count, schedule.adaptation, step < 0);
      const float penalty = problem.penalty(step < 0 ? rows.count / problem.per : interactions);
      find_gradient(team, rows, loss, relu, penalty);
      if (step < 0) {
        copy(team, anchor, gradient, size);
        continue;
      }
      each_lanes(team, size,
                 [&](int k) CF_LAMBDA { store(direction + k, combine(gradient, size, inverse, k)); });
      const float scheduled = schedule.rate * 0.5f * (1.f + cosf(3.14159265f * step / schedule.steps));
      const float bending = bending_along_direction(team, rows, loss, penalty);
      if (!(bending > 0.f)) break;
      const float length = least(scheduled, dot(gradient, direction, size) / bending);
      each_lanes(team, size,
                 [&](int k) CF_LAMBDA { store(point + k, load(point + k) - length * load(direction + k)); });
    }
  }

 private:
  CF_INLINE void find_gradient(Team team, const Rows& rows, const AdaptedLoss& loss, ReluSlope relu,
                               float penalty) const {
    const Problem& problem = rows.problem;
    const Head& head = problem.head;
    const Columns& columns = rows.columns;
    head.lift_vector(team, point, columns.lifted);
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(pull + r,
            load(loss.fixed + r) + load(loss.give + r) * rows.slope_at(columns.evaluate(point, r), r));
      columns.differentiate(relu, r);
    });
    // Summing over the rows before lifting back spares building the Jacobian.
    weigh_rows(team, columns.jacobian(), head.linear, rows.count, pull, gradient);
    weigh_rows(team, columns.hidden, head.first, rows.count, pull, by_unit);
    each_lanes(team, head.embedded, [&](int m) CF_LAMBDA {
      store(gradient + head.linear + m, combine(by_unit, head.first, head.lift, m));
    });
    each_lanes(team, head.size, [&](int k) CF_LAMBDA {
      const Lanes prior = problem.prior_times(point, penalty, k) +
                          problem.damping * (load(point + k) - load(rows.vector + k));
      store(gradient + k, load(gradient + k) + prior - load(anchor + k));
    });
  }

  // vᵀAv
  CF_INLINE float bending_along_direction(Team team, const Rows& rows, const AdaptedLoss& loss,
                                          float penalty) const {
    const Problem& problem = rows.problem;
    const Head& head = problem.head;
    const Columns& columns = rows.columns;
    head.lift_vector(team, direction, by_unit);
    return sum(team, most(rows.count, head.size), [&](int r) CF_LAMBDA {
      Lanes total{};
      if (r < head.size)
        total = before(r, head.size,
                       load(direction + r) * problem.prior_times(direction, penalty + problem.damping, r));
      if (r >= rows.count) return total;
      const Lanes change = combine(direction, head.linear, columns.jacobian(), r) +
                           combine(by_unit, head.first, columns.hidden, r);
      return total + load(loss.give + r) * load(rows.bend + r) * change * change;
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
