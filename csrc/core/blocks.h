// Kernels on one user's or item's block of the Gauss-Newton matrix, B = JᵀWJ + prior.
// They stream the rows, so their memory does not grow with the history.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct BlockKernel {
  static constexpr Occupancy kOccupancy{.teams = 4, .groups = 4};

  Problem problem;

  explicit BlockKernel(const Arguments& args) : problem(args) {}
  Queue queue(const Arguments& args) const { return Queue::ragged(args); }

  struct Work {
    float* step;
    Cholesky block;
    Rows rows;
  };
  CF_ANYWHERE Work plan(Scratch& scratch, int) const {
    return {scratch.take(problem.head.size), Cholesky(scratch, problem.head.size),
            Rows(scratch, problem, scratch.stretch())};
  }

  // Linearises one stretch of rows after another, and calls body(rows before this stretch).
  template <class Body>
  CF_INLINE void each_stretch(Team team, Rows& rows, int64_t index, const FeatureTable& table,
                              const uint8_t* dropped, Body body) const {
    const int64_t first = problem.begin[index] * problem.per;
    const int count = problem.length[index] * problem.per;
    for (int done = 0; done < count; done += rows.capacity) {
      rows.gather(team, table, first + done, least(rows.capacity, count - done),
                  dropped ? dropped + first + done : nullptr);
      rows.linearise(team, rows.vector, problem.relu());
      body(done);
    }
  }

  CF_INLINE void build_block(Team team, Work& work, int64_t index) const {
    build_block(team, work, index, []() CF_LAMBDA {});
  }
  // amend() may change each stretch's Jacobians first.
  template <class Amend>
  CF_INLINE void build_block(Team team, Work& work, int64_t index, Amend amend) const {
    work.rows.load_vector(team, index);
    problem.start_system(team, work.block.u);
    each_stretch(team, work.rows, index, problem.table, nullptr,
                 [&](int) CF_LAMBDA { amend(), work.rows.add_to(team, work.block.u, work.rows.bend); });
  }
};

// scores[rows] and, if asked for, jacobians[rows][size].
struct Jacobians : BlockKernel {
  float *scores, *jacobians;

  explicit Jacobians(const Arguments& args)
      : BlockKernel(args),
        scores(args.pointer<float>("scores")),
        jacobians(args.pointer<float>("jacobians")) {}

  CF_FUNCTION void run(Team team, Work& work, int64_t index) const {
    const int size = problem.head.size;
    const Columns& columns = work.rows.columns;
    work.rows.load_vector(team, index);
    each_stretch(team, work.rows, index, problem.table, nullptr, [&](int done) CF_LAMBDA {
      const int64_t first = problem.begin[index] * problem.per + done;
      copy(team, scores + first, columns.score, work.rows.count);
      if (!jacobians) return;
      each(team, work.rows.count * size,
           [&](int i) CF_LAMBDA { jacobians[first * size + i] = columns.jacobian()[i % size][i / size]; });
    });
  }
};

// grams[index] = the upper triangle of B without λ, its rows padded to 32.
struct Grams : BlockKernel {
  Matrix grams;

  explicit Grams(const Arguments& args)
      : BlockKernel(args), grams{args.pointer<float>("grams"), int(args.size("grams", 2))} {}

  CF_FUNCTION void run(Team team, Work& work, int64_t index) const {
    const int size = problem.head.size;
    build_block(team, work, index);
    each_group(team, size, [&](int i) CF_LAMBDA {
      for (int k = 0; k < size; k += kLanes) store(grams[index * size + i] + k, load(work.block.u[i] + k));
    });
  }
};

// Each row's leave-one-out leverage, which is how far its score follows a push by moving this side's vector:
// h = l/(1 − w·l), with the leverage l = gᵀB⁻¹g. Written to item_leverage[destination[row]].
// If asked for, item_variance = tr(B⁻¹)/size = (1 − Σ w·l/size)/λ, which holds where there is no precision.
// For a network it is the variance under B⁻¹ of each unit of the first layer, [items][units].
// Unless `constant_column` is −1, g has `constant` there. The other side's vectors can then be the features.
struct Leverage : BlockKernel {
  const int32_t* destination;
  float *item_leverage, *item_variance;
  int constant_column;
  float constant;

  explicit Leverage(const Arguments& args)
      : BlockKernel(args),
        destination(args.pointer<int32_t>("destination")),
        item_leverage(args.pointer<float>("item_leverage")),
        item_variance(args.pointer<float>("item_variance")),
        constant_column(args.number("constant_column")),
        constant(args.number("constant")) {}

  CF_FUNCTION void run(Team team, Work& work, int64_t index) const {
    const Rows& rows = work.rows;
    const int count = problem.length[index] * problem.per;
    if (count == 0) return;
    const Matrix jacobian = rows.columns.jacobian();
    const auto amend = [&]() CF_LAMBDA {
      if (constant_column >= 0) fill(team, jacobian[constant_column], rows.count, constant);
    };
    build_block(team, work, index, amend);
    const float penalty = problem.penalty(problem.length[index]) + problem.damping;
    work.block.factor(team, work.block.u, penalty);
    float pinned = 0.f;
    const auto finish = [&](int done) CF_LAMBDA {
      const int32_t* to = destination + problem.begin[index] * problem.per + done;
      work.block.whiten(team, jacobian, jacobian, rows.count, [&](int r, Lanes leverage) CF_LAMBDA {
        for (int i = r; Team::kSerial && i < least(r + kLanes, rows.count); ++i)
          prefetch(item_leverage + to[i]);
        store(rows.slope + r, leverage);
      });
      pinned += sum(team, rows.count, [&](int r) CF_LAMBDA {
        const Lanes leverage = load(rows.slope + r);
        const Lanes share = load(rows.bend + r) * leverage;
        store(rows.slope + r, leverage / larger(1.f - share, splat(1e-3f)));
        return share;
      });
      each(team, rows.count, [&](int r) CF_LAMBDA { item_leverage[to[r]] = rows.slope[r]; });
    };
    if (count <= rows.capacity) {
      finish(0);
    } else {
      each_stretch(team, work.rows, index, problem.table, nullptr,
                   [&](int done) CF_LAMBDA { amend(), finish(done); });
    }
    if (!item_variance) return;
    if (problem.head.first)
      return find_unit_variances(team, work, item_variance + index * problem.head.first);
    once(team, [&]() CF_LAMBDA { item_variance[index] = (1.f - pinned / problem.head.size) / penalty; });
  }

 private:
  CF_INLINE void find_unit_variances(Team team, const Work& work, float* out) const {
    const Head& head = problem.head;
    const Rows& rows = work.rows;
    const Matrix units = rows.columns.jacobian();
    for (int done = 0; done < head.first; done += rows.capacity) {
      const int count = least(rows.capacity, head.first - done);
      each_lanes(team, count, [&](int r) CF_LAMBDA {
        for (int k = 0; k < head.size; ++k)
          store(units[k] + r,
                k < head.linear ? Lanes{} : load(head.lift_transposed[k - head.linear] + done + r));
      });
      work.block.whiten(team, units, units, count,
                        [&](int r, Lanes variance) CF_LAMBDA { store(rows.slope + r, variance); });
      copy(team, out + done, rows.slope, count);
    }
  }
};

// moved = vector − relaxation · B⁻¹·gradient: for a dot head, half a sweep of alternating least squares.
// Several replicas of a model, each with its own features and its own rows dropped, share one launch.
struct NewtonStep : BlockKernel {
  const uint8_t* dropped;
  float* moved;
  int64_t problems_per_replica, features_per_replica, rows_per_replica;
  float relaxation;

  explicit NewtonStep(const Arguments& args)
      : BlockKernel(args),
        dropped(args.pointer<uint8_t>("dropped")),
        moved(args.pointer<float>("moved")),
        problems_per_replica(args.size("vectors", 0) / int64_t(args.number("replicas"))),
        features_per_replica(args.size("features", 0) / int64_t(args.number("replicas"))),
        rows_per_replica(args.size("rows", 0)),
        relaxation(args.number("relaxation")) {}

  CF_FUNCTION void run(Team team, Work& work, int64_t index) const {
    const int size = problem.head.size;
    const int64_t replica = index / problems_per_replica;
    FeatureTable table = problem.table;
    table.features += replica * features_per_replica * problem.head.features();
    table.bias += replica * features_per_replica;
    const float penalty = problem.penalty(problem.length[index]);
    Rows& rows = work.rows;
    const Matrix jacobian = rows.columns.jacobian();

    rows.load_vector(team, index);
    const int count = problem.length[index] * problem.per;
    const bool few_rows =
        !problem.precision.data && count > 0 && 3 * count < 2 * size && count <= rows.capacity;
    if (!few_rows) problem.start_system(team, work.block.u);
    each_lanes(team, size,
               [&](int k) CF_LAMBDA { store(work.step + k, problem.prior_times(rows.vector, penalty, k)); });
    each_stretch(team, rows, index, table, dropped ? dropped + replica * rows_per_replica : nullptr,
                 [&](int) CF_LAMBDA {
                   if (!few_rows) rows.add_to(team, work.block.u, rows.bend);
                   weigh_rows(team, jacobian, size, rows.count, rows.slope, work.step, true);
                 });
    if (!few_rows || !solve_among_rows(team, work, penalty + problem.damping)) {
      if (few_rows) problem.start_system(team, work.block.u), rows.add_to(team, work.block.u, rows.bend);
      work.block.factor(team, work.block.u, penalty + problem.damping);
      work.block.solve(team, work.step);
    }
    each(team, size,
         [&](int k) CF_LAMBDA { moved[index * size + k] = rows.vector[k] - relaxation * work.step[k]; });
  }

 private:
  // With X = W^½·J: B⁻¹d = (d − Xᵀ(XXᵀ + λI)⁻¹Xd)/λ, whose system is only as large as the history.
  // Declines, leaving `step` alone, where a weight is negative or the difference would lose digits.
  CF_FUNCTION bool solve_among_rows(Team team, Work& work, float shift) const {
    const Rows& rows = work.rows;
    const int size = problem.head.size;
    const Matrix jacobian = rows.columns.jacobian();
    float *root_weight = rows.target, *by_row = rows.curvature;  // both have served
    Cholesky small = work.block;
    small.size = round_up(rows.count, 4);
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA { store(root_weight + r, root(load(rows.bend + r))); });
    rows.couple(team, small.u, root_weight);
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(by_row + r, load(root_weight + r) * combine(work.step, size, jacobian, r));
    });
    const float trace = sum(team, rows.count, [&](int r) CF_LAMBDA {
      return per_lane([&](int lane)
                          CF_LAMBDA { return r + lane < rows.count ? small.u[r + lane][r + lane] : 0.f; });
    });
    if (!(trace < 1000.f * shift)) return false;
    small.factor(team, small.u, shift);
    small.solve(team, by_row);
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(by_row + r, before(r, rows.count, load(by_row + r) * load(root_weight + r)));
    });
    row_sums(
        team, size, rows.count,
        [&](int k, int r) CF_LAMBDA { return load(jacobian[k] + r) * load(by_row + r); },
        [&](int k, float total) CF_LAMBDA { work.step[k] = (work.step[k] - total) / shift; });
    return true;
  }
};

}  // namespace cfrec::CFREC_LEVEL
