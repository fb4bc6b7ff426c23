// Gradient influence (paper, 4.2.1) of each interaction j on each item c:
//
//   influence[c][j] = −[(slope_j·J_j + decay·p)ᵀ (JᵀWJ + shift_c·I)⁻¹ J_c + offset_c]
//
// Scope `user` has shift λ, and no decay or offset. Scope `pair` has a shift per item, and ItemTerm's offset.
// Fewer rows than dimensions give a smaller and better conditioned system: J(JᵀJ + sI)⁻¹ = (JJᵀ + sI)⁻¹J.
// A small system is solved for all items at once, an item to a lane. In a larger one, items share a factor of
// A = JᵀWJ + s·I where they can, by the series (A + δ·I)⁻¹ = Σₘ (−δ·A⁻¹)ᵐ A⁻¹.
#pragma once

#include "core/conjugate_gradient.h"
#include "core/shifted_systems.h"

namespace cfrec::CFREC_LEVEL {

struct Influence {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};
  static constexpr bool kSharesWork = true;
  // Factoring costs size³/6 and the Gram matrix rows·size²/2; CG takes tens of steps of 2·rows·size
  // for each item, but needs no size² of memory.
  static constexpr int kLargestFactor = 520;
  // Beyond these, among the rows and among the dimensions, float32 factors may lose the fourth digit.
  static constexpr float kWellConditioned = 10000.f, kMostCancelled = 4000.f;
  static constexpr int kMostTerms = 5;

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
    float *shifts, *open, *along_vector;  // by item
    Matrix right, step, term;             // these and by_row have a row for each group
    Cholesky factor;
    Matrix by_row;
    Rows rows;
    Matrix gram;
    ShiftedSystems systems;
    ConjugateGradient gradient;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int length) const {
    const int size = problem.head.size, rows = length * problem.per, groups = scratch.groups();
    const int dense = least(unknowns(rows), int(kLargestFactor));
    return {scratch.take(k),
            scratch.take(k),
            scratch.take(k),
            scratch.matrix(groups, size),
            scratch.matrix(groups, size),
            scratch.matrix(groups, size),
            Cholesky(scratch, dense),
            scratch.matrix(groups, rows),
            Rows(scratch, problem, rows, k),
            scratch.matrix(dense, dense),
            ShiftedSystems(scratch, dense, 1),
            ConjugateGradient(scratch, size, rows)};
  }

  CF_FUNCTION void run(Team team, Work& work, int64_t user) const {
    const int length = problem.length[user];
    if (length == 0) return;
    Rows& rows = work.rows;
    rows.gather_all(team, user, items + user * k, k);
    rows.linearise(team, rows.vector, problem.relu(), k);
    each(team, k, [&](int c) CF_LAMBDA {
      work.shifts[c] = shift ? shift[user * k + c] : problem.penalty(length) + problem.damping;
      work.open[c] = 1.f;
    });
    const bool factors = unknowns(rows.count) <= kLargestFactor;
    agree(team, work.gradient.among_rows, among_rows(rows.count));
    if (work.gradient.among_rows) to_rows(team, rows, rows.vector, rows.target);  // the targets have served
    const float trace = factors ? build_system(team, work) : 0.f;
    const bool small = unknowns(rows.count) <= ShiftedSystems::kLargest;
    for (int first = 0; small && first < k; first += kLanes) solve_together(team, work, trace, user, first);

    for (int turn = -1; turn < k; ++turn) {
      const int lead = turn < 0 ? central_item(work) : turn;
      if (work.open[lead] == 0.f) continue;
      const float centre = work.shifts[lead];
      const Factored factored{centre, trace,
                              factors ? work.factor.factor(team, work.gram, centre) : kInfinity};
      const float smallest_pivot = trace / factored.condition;
      const float reach = !factors ? kInfinity : small ? 0.f : smallest_pivot;
      each_group(team, k, [&](int c) CF_LAMBDA {
        const float apart = c == lead ? 0.f : work.shifts[c] - centre;
        if (work.open[c] == 0.f || (c != lead && !(most(apart, -apart) <= reach))) return;
        if (solve_item(team.own_group(), team.group(), work, factored, apart, user, c))
          put_once(work.open + c, 0.f);
      });
    }
  }

 private:
  struct Factored {
    float shift, trace, condition;
  };

  // out ← J·x, and 0 past the rows.
  CF_INLINE void to_rows(Team team, const Rows& rows, const float* x, float* out) const {
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(out + r, before(r, rows.count, combine(x, problem.head.size, rows.columns.jacobian(), r)));
    });
  }

  // Returns the trace.
  CF_INLINE float build_system(Team team, const Work& work) const {
    const Rows& rows = work.rows;
    const bool dual = work.gradient.among_rows;
    const int size = work.factor.size;
    if (dual) rows.couple(team, work.gram, rows.bend);
    if (!dual) problem.start_system(team, work.gram), rows.add_to(team, work.gram, rows.bend);
    const float trace = sum(team, size, [&](int i) CF_LAMBDA {
      return per_lane([&](int lane)
                          CF_LAMBDA { return i + lane < size ? work.gram[i + lane][i + lane] : 0.f; });
    });
    // An unknown that nothing touches, as in the padding, is 0 anyway. Its pivot must not pass for a small
    // one.
    each(team, size, [&](int i) CF_LAMBDA {
      bool idle = work.gram[i][i] == 0.f;
      for (int c = 0; idle && !dual && c < k; ++c)
        idle = rows.columns.jacobian()[i][rows.first_extra() + c] == 0.f;
      if (idle) work.gram[i][i] = trace / size;
    });
    return trace;
  }

  CF_INLINE int central_item(const Work& work) const {
    float mean = 0.f;
    for (int c = 0; c < k; ++c) mean += work.shifts[c] / k;
    const auto distance = [&](int c) CF_LAMBDA { return fabsf(work.shifts[c] - mean); };
    int central = 0;
    for (int c = 1; c < k; ++c) central = distance(c) < distance(central) ? c : central;
    return central;
  }

  // Writes the influence on the items from `first` on, one for each lane, unless float32 is too coarse for
  // it.
  CF_INLINE void solve_together(Team team, const Work& work, float trace, int64_t user, int first) const {
    const Rows& rows = work.rows;
    const bool dual = work.gradient.among_rows;
    const int size = problem.head.size, unknowns = work.systems.size;
    const Matrix right = rows.columns.jacobian().from(0, rows.first_extra() + first);
    const Matrix x = work.systems.solution(0);
    each_group(team, 1, [&](int) CF_LAMBDA {
      const Lanes own = before(first, k, load(work.shifts + first), 1.f);
      if (dual) multiply(rows.columns.jacobian(), nullptr, size, unknowns, right, x);
      const Lanes condition = work.systems.solve(0, work.gram, own, dual ? x : right);
      Lanes square{}, along_right{};
      for (int i = 0; !dual && i < size; ++i)
        square += load(x[i]) * load(x[i]), along_right += load(x[i]) * load(right[i]);
      const Lanes open = dual ? Lanes{} : cancels(trace, own, square, along_right);
      store(work.open + first, condition < (dual ? kWellConditioned : kInfinity) ? open : splat(1.f));
      const Lanes along = combine(dual ? rows.target : rows.vector, unknowns, x, 0);
      store(work.along_vector + first, dual ? (combine(rows.vector, size, right, 0) - along) / own : along);
    });
    each_group(team, least(int(kLanes), k - first), [&](int lane) CF_LAMBDA {
      if (work.open[first + lane] != 0.f) return;
      const Team group = team.own_group();
      float *by_row = work.by_row[team.group()], *own = dual ? by_row : work.step[team.group()];
      each(group, unknowns, [&](int i) CF_LAMBDA { own[i] = x[i][lane]; });
      if (!dual) to_rows(group, rows, own, by_row);
      put(group, rows, by_row, work.along_vector[first + lane], user, first + lane);
    });
  }

  // 1 where x is huge in directions which J cancels, else 0. A tiny shift alone does no harm.
  template <class X>
  CF_INLINE static X cancels(float trace, X shift, X square, X along_right) {
    return trace * square < kMostCancelled * (along_right - shift * square) ? X{} : X{} + 1.f;
  }

  // Writes the influence on item c, whose shift is `apart` from the factor's. False if it needs its own
  // factor.
  CF_INLINE bool solve_item(Team team, int group, const Work& work, Factored factored, float apart,
                            int64_t user, int c) const {
    const Rows& rows = work.rows;
    const bool dual = work.gradient.among_rows;
    const int size = problem.head.size;
    float *right = work.right[group], *by_row = work.by_row[group], *x = dual ? by_row : work.step[group];
    const Matrix column = rows.columns.jacobian().from(0, rows.first_extra() + c);
    each(team, size, [&](int i) CF_LAMBDA { work.step[group][i] = right[i] = *column[i]; });

    bool direct = factored.condition < (dual ? kWellConditioned : kInfinity);
    if (direct && dual) to_rows(team, rows, right, x);
    if (direct) work.factor.solve(team, x);
    if (direct && !dual)
      direct = !cancels(factored.trace, factored.shift, dot(x, x, size), dot(x, right, size));
    float along_vector;  // pᵀx or, among the rows, first (J·p)ᵀ(J·x)
    if (direct) {
      if (apart != 0.f && !add_series(team, work.factor, apart, x, work.term[group])) return false;
      if (!dual) to_rows(team, rows, x, by_row);
      along_vector = dot(dual ? rows.target : rows.vector, x, dual ? rows.count : size);
    } else {
      along_vector = solve_iteratively(team, group, work, work.shifts[c], is_finite(factored.condition));
    }
    if (dual) along_vector = (dot(rows.vector, right, size) - along_vector) / work.shifts[c];
    put(team, rows, by_row, along_vector, user, c);
    return true;
  }

  // From J·x and pᵀx.
  CF_INLINE void put(Team team, const Rows& rows, float* by_row, float along_vector, int64_t user,
                     int c) const {
    const int length = problem.length[user];
    const float common = decay_rate * along_vector + (offset ? offset[user * k + c] : 0.f);
    float* out = influence + start[user] * k + int64_t(c) * length;
    each_lanes(team, rows.count,
               [&](int r) CF_LAMBDA { store(by_row + r, load(by_row + r) * load(rows.slope + r)); });
    if (problem.per == 1) {
      each(team, length, [&](int j) CF_LAMBDA { out[j] = -(by_row[j] + common); });
    } else {
      each(team, length, [&](int j) CF_LAMBDA { out[j] = -(problem.owned_sum(by_row, j) + common); });
    }
  }

  // x ← (I + apart·A⁻¹)⁻¹x. False if the series converges too slowly.
  CF_INLINE static bool add_series(Team team, const Cholesky& factor, float apart, float* x, float* term) {
    const float whole = dot(x, x, factor.size);
    float last = whole;
    for (int m = 0; m < kMostTerms; ++m) {
      each_lanes(team, factor.size,
                 [&](int i) CF_LAMBDA { store(term + i, -apart * load((m ? term : x) + i)); });
      factor.solve(team, term);
      each_lanes(team, factor.size, [&](int i) CF_LAMBDA { store(x + i, load(x + i) + load(term + i)); });
      const float square = dot(term, term, factor.size), shrinkage = square / last;
      if (square == 0.f || square * shrinkage < 4e-12f * whole) return true;
      if (!(shrinkage < 0.02f)) return false;
      last = square;
    }
    return false;
  }

  // Leaves J·x in by_row, and returns as `along_vector` says.
  CF_INLINE float solve_iteratively(Team team, int group, const Work& work, float own_shift,
                                    bool factored) const {
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    const ConjugateGradient gradient = work.gradient.of_group(group);
    const bool dual = gradient.among_rows;
    const double* x = gradient.solution;
    if (!gradient.solve(team, rows, own_shift, work.right[group], work.factor, factored)) return NAN;
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(
          work.by_row[group] + r,
          narrow(dual ? load(x + r) : ConjugateGradient::combine_wide(x, size, rows.columns.jacobian(), r)));
    });
    return ConjugateGradient::dot_wide(dual ? rows.target : rows.vector, x, dual ? rows.count : size);
  }
};

}  // namespace cfrec::CFREC_LEVEL
