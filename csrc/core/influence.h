// Gradient influence (paper, 4.2.1) of each interaction j on each item c:
//
//   influence[c][j] = −[(slope_j·J_j + decay·p)ᵀ (JᵀWJ + shift_c·I)⁻¹ J_c + offset_c]
//
// Scope `user` has shift λ, and no decay or offset. Scope `pair` has a shift per item, and ItemTerm's offset.
#pragma once

#include "core/conjugate_gradient.h"

namespace cfrec::CFREC_LEVEL {

struct Influence {
  static constexpr int kTeamsPerProcessor = 4;
  // Beyond both of these, float32 factors may lose the fourth digit.
  static constexpr float kWellConditioned = 2000.f, kMostCancelled = 400.f;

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

  // Factoring costs size³/6 and the Gram matrix rows·size²/2; CG takes tens of steps of 2·rows·size.
  CF_ANYWHERE bool factors() const { return problem.head.size <= 136; }

  struct Work {
    float* step;
    ConjugateGradient gradient;
    Cholesky factor;
    Rows rows;
    float* by_row;
    Matrix gram;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    const int size = problem.head.size, dense = factors() ? size : 0, rows = length * problem.per;
    return {scratch.take(size),       ConjugateGradient(scratch, size, rows),
            Cholesky(scratch, dense), Rows(scratch, problem, rows, k),
            scratch.take(rows),       scratch.matrix(dense, dense)};
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    const int length = problem.length[user];
    if (length == 0) return;
    Rows& rows = work.rows;
    rows.gather_all(team, user, items + user * k, k);
    rows.linearise(team, rows.vector, problem.relu(), k);
    if (factors()) {
      problem.start_system(team, work.gram);
      rows.add_to(team, work.gram, rows.bend);
    }
    float condition = kInfinity, factored_shift = -1.f;
    for (int c = 0; c < k; ++c) {
      const float own_shift = shift ? shift[user * k + c] : problem.penalty(length) + problem.damping;
      if (factors() && own_shift != factored_shift)
        condition = work.factor.factor(team, work.gram, factored_shift = own_shift);
      const bool direct = is_finite(condition) && solve_directly(team, work, c, condition);
      const float along_vector = direct ? dot(rows.vector, work.step, problem.head.size)
                                        : solve_iteratively(team, work, c, own_shift, is_finite(condition));
      const float common = decay_rate * along_vector + (offset ? offset[user * k + c] : 0.f);
      float* out = influence + start[user] * k + int64_t(c) * length;
      if (problem.per == 1) {
        each(team, length, [&](int j) CF_LAMBDA { out[j] = -(work.by_row[j] + common); });
      } else {
        each(team, length, [&](int j) CF_LAMBDA { out[j] = -(problem.owned_sum(work.by_row, j) + common); });
      }
    }
  }

 private:
  CF_INLINE void load_right_side(Team team, const Work& work, int c) const {
    const Matrix column = work.rows.columns.jacobian().from(0, work.rows.first_extra() + c);
    each(team, problem.head.size, [&](int i) CF_LAMBDA { work.step[i] = *column[i]; });
  }

  // Leaves x in `step` and slope_j·J_jᵀx in by_row. Returns whether float32 was enough. A tiny shift alone
  // does no harm; an x that is huge in directions which J cancels does.
  CF_INLINE bool solve_directly(Team team, const Work& work, int c, float condition) const {
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    load_right_side(team, work, c);
    work.factor.solve(team, work.step);
    const float image = sum(team, rows.count, [&](int r) CF_LAMBDA {
      const Lanes change = combine(work.step, size, rows.columns.jacobian(), r);
      store(work.by_row + r, load(rows.slope + r) * change);
      return load(rows.bend + r) * change * change;
    });
    if (condition < kWellConditioned) return true;
    float trace = 0.f;
    for (int i = 0; i < size; ++i) trace += work.gram[i][i];
    return trace * dot(work.step, work.step, size) < kMostCancelled * image;
  }

  // The same, but it returns pᵀx.
  CF_INLINE float solve_iteratively(Team team, const Work& work, int c, float own_shift,
                                    bool factored) const {
    load_right_side(team, work, c);
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    const double* x = work.gradient.solution;
    if (!work.gradient.solve(team, rows, own_shift, work.step, factored ? &work.factor : nullptr)) return NAN;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(work.by_row + r, load(rows.slope + r) * narrow(ConjugateGradient::combine_wide(
                                                        x, size, rows.columns.jacobian(), r)));
    });
    return ConjugateGradient::dot_wide(rows.vector, x, size);
  }
};

// The item's own part of scope `pair`: terms[i] = qᵀ (GᵀG + shift·I)⁻¹ g, where q is the vector of item
// owner[i], GᵀG its Gram matrix, and g = ∂score/∂q for the user partner[i].
struct ItemTerm {
  static constexpr int kTeamsPerProcessor = 6;

  Head head;
  FeatureTable table;
  const float *vectors, *shift;
  const int32_t *owner, *partner;
  Matrix grams;
  float* terms;

  explicit ItemTerm(const Arguments& args)
      : head(args),
        table(args),
        vectors(args.pointer<float>("vectors")),
        shift(args.pointer<float>("shift")),
        owner(args.pointer<int32_t>("owner")),
        partner(args.pointer<int32_t>("partner")),
        grams{args.pointer<float>("grams"), int(args.size("grams", 2))},
        terms(args.pointer<float>("terms")) {}

  Queue queue(const Arguments& args) const { return {args.size("owner", 0)}; }

  struct Work {
    float* vector;
    Cholesky factor;
    Columns columns;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.take(head.size), Cholesky(scratch, head.size), Columns(scratch, head, 1)};
  }

  CF_FUNCTION void run(Team team, const Work& work, int64_t index) const {
    const int64_t item = owner[index];
    const Matrix jacobian = work.columns.jacobian();
    copy(team, work.vector, vectors + item * head.size, head.size);
    work.columns.gather(team, table, partner + index, nullptr, 1);
    work.columns.linearise(team, work.vector, {table.band, 0.f}, 1);
    work.factor.factor(team, grams.from(item * head.size), shift[index]);
    // g lies in lane 0. With q in lane 1, one forward substitution whitens both.
    each_lanes(team, 1, [&](int) CF_LAMBDA {
      work.factor.whiten([&](int i) CF_LAMBDA { return before(0, 1, load(jacobian[i]), work.vector[i]); },
                         jacobian, 0);
    });
    once(team, [&]() CF_LAMBDA {
      float total = 0.f;
      for (int i = 0; i < head.size; ++i) total += jacobian[i][0] * jacobian[i][1];
      terms[index] = total;
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
