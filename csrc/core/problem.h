// The user problem (or, with the sides swapped, the item problem):
//
//   minimise over p   Σ_rows loss(score(p, row)) + λ‖p‖² + pᵀ·precision·p
//
// Half a row's derivative is its slope, curvature·link(score) − target, where the link is the identity or
// the logistic function. An interaction owns `per` consecutive rows, and adds `penalty_share` to λ.
#pragma once

#include "core/cholesky.h"
#include "core/head.h"

namespace cfrec::CFREC_LEVEL {

struct Problem {
  Head head;
  FeatureTable table;
  const float* vectors;
  const int64_t *begin, *length;  // in interactions
  const int32_t *rows, *against;
  const float *target, *curvature;  // no curvature means 1
  Matrix precision;                 // may be null
  float base_penalty, penalty_share;
  float damping;  // keeps the system regular for models trained without decay
  int per;
  bool logistic;

  explicit Problem(const Arguments& args)
      : head(args),
        table(args),
        vectors(args.pointer<float>("vectors")),
        begin(args.pointer<int64_t>("begin")),
        length(args.pointer<int64_t>("length")),
        rows(args.pointer<int32_t>("rows")),
        against(args.pointer<int32_t>("against")),
        target(args.pointer<float>("target")),
        curvature(args.pointer<float>("curvature")),
        precision{args.pointer<float>("precision"), round_up(head.size, 32)},
        base_penalty(args.number("penalty")),
        penalty_share(args.number("penalty_share")),
        damping(args.number("damping")),
        per(args.number("per")),
        logistic(args.number("logistic")) {}

  CF_INLINE float penalty(int interactions) const { return base_penalty + penalty_share * interactions; }
  CF_INLINE ReluSlope relu(float softness = 0.f) const { return {table.band, softness}; }
  // Whether removing an interaction is exactly one rank-one update.
  CF_ANYWHERE bool is_quadratic() const {
    return head.first == 0 && !logistic && per == 1 && penalty_share == 0.f;
  }

  CF_INLINE float owned_sum(const float* by_row, int interaction) const {
    float total = 0.f;
    for (int i = 0; i < per; ++i) total += by_row[interaction * per + i];
    return total;
  }

  CF_INLINE Lanes link(Lanes score) const {
    if (!logistic) return score;
    const Lanes small = decay(-magnitude(score));
    return (score < 0.f ? small : splat(1.f)) / (1.f + small);
  }

  // Lanes k... of (λ·I + precision)·x.
  CF_INLINE Lanes prior_times(const float* x, float penalty, int k) const {
    const Lanes ridge = penalty * load(x + k);
    return precision.data ? ridge + combine(x, head.size, precision, k) : ridge;
  }

  // The part of the Gauss-Newton system that does not come from the rows or from λ.
  CF_INLINE void start_system(Team team, Matrix system) const {
    each_group(team, head.size, [&](int i) CF_LAMBDA {
      for (int k = 0; k < head.size; k += kLanes)
        store(system[i] + k, precision.data ? load(precision[i] + k) : Lanes{});
    });
  }
};

// One problem's rows, or a stretch of them, followed by room for `extra` columns that carry no loss.
struct Rows {
  const Problem& problem;
  int capacity, count = 0;
  float *vector, *target, *curvature;
  float *slope, *bend;  // the loss's first and second half-derivative at the last `linearise`; 0 past `count`
  Columns columns;

  CF_ANYWHERE Rows(Scratch& scratch, const Problem& problem, int capacity, int extra = 0)
      : problem(problem),
        capacity(capacity),
        vector(scratch.take(problem.head.size)),
        target(scratch.take(capacity)),
        curvature(scratch.take(capacity)),
        slope(scratch.take(capacity)),
        bend(scratch.take(capacity)),
        columns(scratch, problem.head, whole_lanes(capacity) + extra) {}

  CF_INLINE int first_extra() const { return whole_lanes(count); }

  CF_INLINE void load_vector(Team team, int64_t index) const {
    copy(team, vector, problem.vectors + index * problem.head.size, problem.head.size);
  }

  // A row marked in `dropped` gets no loss.
  CF_FUNCTION void gather(Team team, const FeatureTable& table, int64_t first, int rows,
                          const uint8_t* dropped = nullptr) {
    agree(team, count, rows);
    prefetch_all(problem.target + first, rows);
    columns.gather(team, table, problem.rows + first, problem.against ? problem.against + first : nullptr,
                   rows);
    each(team, rows, [&](int r) CF_LAMBDA { target[r] = problem.target[first + r]; });
    each(team, whole_lanes(rows), [&](int r) CF_LAMBDA {
      const bool live = r < rows && !(dropped && dropped[r]);
      curvature[r] = !live ? 0.f : problem.curvature ? problem.curvature[first + r] : 1.f;
      if (!live) target[r] = 0.f;
    });
  }

  // All of one problem: its vector, its rows and these extra ones.
  CF_INLINE void gather_all(Team team, int64_t index, const int32_t* extra, int extras,
                            const uint8_t* dropped = nullptr) {
    load_vector(team, index);
    gather(team, problem.table, problem.begin[index] * problem.per, problem.length[index] * problem.per,
           dropped);
    columns.gather(team, problem.table, extra, nullptr, extras, first_extra());
  }

  CF_INLINE Lanes slope_at(Lanes score, int r) const {
    return load(curvature + r) * problem.link(score) - load(target + r);
  }

  CF_FUNCTION void linearise(Team team, const float* at, ReluSlope relu, int extras = 0) const {
    columns.linearise(team, at, relu, first_extra() + extras);
    each_lanes(team, count, [&](int r) CF_LAMBDA {
      const Lanes score = load(columns.score + r), linked = problem.link(score);
      store(slope + r, slope_at(score, r));
      store(bend + r, load(curvature + r) * (problem.logistic ? linked * (1.f - linked) : splat(1.f)));
    });
  }

  // system += JᵀWJ
  CF_INLINE void add_to(Team team, Matrix system, const float* weight) const {
    add_gram(team, system, columns.jacobian(), problem.head.size, weight, count);
  }

  // The upper triangle of system ← XXᵀ with X = diag(scale)·J: the rows against each other, in whole fours.
  CF_INLINE void couple(Team team, Matrix system, const float* scale) const {
    const Matrix jacobian = columns.jacobian();
    constexpr int kHigh = 16;
    const int size = round_up(count, 4), bands = (size + kHigh - 1) / kHigh;
    each_group(team, bands, [&](int band) CF_LAMBDA {
      const int top = band * kHigh;
      for (int r = top / kLanes * kLanes; r < count; r += kLanes) {
        const Lanes own = load(scale + r);
        product<Single>(
            jacobian[0] + top, jacobian.stride, nullptr, problem.head.size, least(kHigh, size - top),
            [&](int k) CF_LAMBDA { return Single::read(jacobian[k] + r); },
            [&](int i, Single x) CF_LAMBDA { store(system[top + i] + r, scale[top + i] * own * x.at[0]); });
      }
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
