// Gradient influence (paper, 4.2.1) of each interaction j on each item c:
//
//   influence[c][j] = −[(slope_j·J_j + decay·p)ᵀ (JᵀWJ + shift_c·I)⁻¹ J_c + offset_c]
//
// Scope `user` has shift λ, and no decay or offset. Scope `pair` has a shift per item, and ItemTerm's offset.
// Fewer rows than dimensions give a smaller and better conditioned system: J(JᵀJ + sI)⁻¹ = (JJᵀ + sI)⁻¹J.
#pragma once

#include "core/conjugate_gradient.h"

namespace cfrec::CFREC_LEVEL {

struct Influence {
  static constexpr Seating kSeating{.teams = 4, .groups = 4};
  // Factoring costs size³/6 and the Gram matrix rows·size²/2; CG takes tens of steps of 2·rows·size.
  static constexpr int kLargestFactor = 136;
  // Beyond these, among the rows and among the dimensions, float32 factors may lose the fourth digit.
  static constexpr float kWellConditioned = 5000.f, kMostCancelled = 2000.f;

  Problem problem;
  const int32_t* items;  // [users][k]; negative past a user's last
  const float *shift, *offset;
  const int64_t* start;  // of each user's [k][length] block, over k
  float* influence;      // NaN where the solve failed
  float decay_rate;
  int k;

  explicit Influence(const Arguments& args)
      : problem(args),
        items(args.pointer<int32_t>("items")),
        shift(args.pointer<float>("shift")),
        offset(args.pointer<float>("offset")),
        start(args.pointer<int64_t>("start")),
        influence(args.pointer<float>("influence")),
        decay_rate(args.number("decay")),
        k(args.size("items", 1)) {}

  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  CF_ANYWHERE bool among_rows(int rows) const {
    return rows < problem.head.size && !problem.precision.data && !problem.curvature && !problem.logistic;
  }
  CF_ANYWHERE int unknowns(int rows) const {
    return among_rows(rows) ? round_up(rows, 4) : problem.head.size;
  }

  struct Work {
    float *right, *step, *by_row;
    Cholesky factor;
    Rows rows;
    Matrix gram;
    ConjugateGradient gradient;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    const int size = problem.head.size, rows = length * problem.per;
    const int dense = least(unknowns(rows), int(kLargestFactor));
    return {scratch.take(size),
            scratch.take(size),
            scratch.take(rows),
            Cholesky(scratch, dense),
            Rows(scratch, problem, rows, k),
            scratch.matrix(dense, dense),
            ConjugateGradient(scratch, size, rows)};
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    const int length = problem.length[user];
    if (length == 0) return;
    Rows& rows = work.rows;
    rows.gather_all(team, user, items + user * k, k);
    rows.linearise(team, rows.vector, problem.relu(), k);
    const bool dual = work.gradient.among_rows = among_rows(rows.count);
    const bool factors = unknowns(rows.count) <= kLargestFactor;
    if (factors && dual) {
      rows.couple(team, work.gram, rows.bend);
      // Left at zero, the padding's pivots would pass for ill conditioning.
      each(team, work.factor.size - rows.count,
           [&](int i) CF_LAMBDA { work.gram[rows.count + i][rows.count + i] = work.gram[0][0]; });
    }
    if (factors && !dual) problem.start_system(team, work.gram), rows.add_to(team, work.gram, rows.bend);
    float* moved_by_vector = rows.target;  // which has served
    if (dual) to_rows(team, rows, rows.vector, moved_by_vector);

    float condition = kInfinity, factored_shift = -1.f;
    for (int c = 0; c < k; ++c) {
      const float own_shift = shift ? shift[user * k + c] : problem.penalty(length) + problem.damping;
      if (factors && own_shift != factored_shift)
        condition = work.factor.factor(team, work.gram, factored_shift = own_shift);
      const Matrix column = rows.columns.jacobian().from(0, rows.first_extra() + c);
      each(team, problem.head.size, [&](int i) CF_LAMBDA { work.step[i] = work.right[i] = *column[i]; });
      float along_vector;
      if (is_finite(condition) && solve_directly(team, work, condition)) {
        along_vector = dual ? dot(moved_by_vector, work.by_row, rows.count)
                            : dot(rows.vector, work.step, problem.head.size);
      } else {
        along_vector = solve_iteratively(team, work, own_shift, is_finite(condition));
      }
      if (dual) along_vector = (dot(rows.vector, work.right, problem.head.size) - along_vector) / own_shift;
      const float common = decay_rate * along_vector + (offset ? offset[user * k + c] : 0.f);
      float* out = influence + start[user] * k + int64_t(c) * length;
      each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
        store(work.by_row + r, load(work.by_row + r) * load(rows.slope + r));
      });
      if (problem.per == 1) {
        each(team, length, [&](int j) CF_LAMBDA { out[j] = -(work.by_row[j] + common); });
      } else {
        each(team, length, [&](int j) CF_LAMBDA { out[j] = -(problem.owned_sum(work.by_row, j) + common); });
      }
    }
  }

 private:
  // out ← J·x, and 0 past the rows.
  CF_INLINE void to_rows(Team team, const Rows& rows, const float* x, float* out) const {
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(out + r, before(r, rows.count, combine(x, problem.head.size, rows.columns.jacobian(), r)));
    });
  }

  // Leaves J·x in by_row and, among the dimensions, x in `step`. Returns whether float32 was enough. There a
  // tiny shift alone does no harm; an x that is huge in directions which J cancels does.
  CF_INLINE bool solve_directly(Team team, const Work& work, float condition) const {
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    const bool dual = work.gradient.among_rows;
    if (dual && !(condition < kWellConditioned)) return false;
    if (dual) to_rows(team, rows, work.right, work.by_row);
    work.factor.solve(team, dual ? work.by_row : work.step);
    if (!dual) to_rows(team, rows, work.step, work.by_row);
    if (dual) return true;
    const float image = sum(team, rows.count, [&](int r) CF_LAMBDA {
      return load(rows.bend + r) * load(work.by_row + r) * load(work.by_row + r);
    });
    const float trace = sum(team, size, [&](int i) CF_LAMBDA {
      return per_lane([&](int lane)
                          CF_LAMBDA { return i + lane < size ? work.gram[i + lane][i + lane] : 0.f; });
    });
    return trace * dot(work.step, work.step, size) < kMostCancelled * image;
  }

  // Leaves J·x in by_row. Returns pᵀx or, among the rows, (J·p)ᵀ(J·x).
  CF_INLINE float solve_iteratively(Team team, const Work& work, float own_shift, bool factored) const {
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    const bool dual = work.gradient.among_rows;
    const double* x = work.gradient.solution;
    if (!work.gradient.solve(team, rows, own_shift, work.right, work.factor, factored)) return NAN;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(
          work.by_row + r,
          narrow(dual ? load(x + r) : ConjugateGradient::combine_wide(x, size, rows.columns.jacobian(), r)));
    });
    return ConjugateGradient::dot_wide(dual ? rows.target : rows.vector, x, dual ? rows.count : size);
  }
};

}  // namespace cfrec::CFREC_LEVEL
