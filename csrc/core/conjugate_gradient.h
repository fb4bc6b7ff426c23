// Solves (JᵀWJ + precision + shift·I)·x = b by conjugate gradients on Hessian-vector products.
//
// It serves systems too large to factor, and polishes float32 factors of ill-conditioned ones, which then
// precondition it. Short histories make x huge in directions that J cancels, so the sums are float64.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct ConjugateGradient {
  double *solution, *residual, *direction, *image, *by_row;
  float* preconditioned;

  CF_ANYWHERE ConjugateGradient(Scratch& scratch, int size, int rows)
      : solution(scratch.take<double>(size)),
        residual(scratch.take<double>(size)),
        direction(scratch.take<double>(size)),
        image(scratch.take<double>(size)),
        by_row(scratch.take<double>(rows)),
        preconditioned(scratch.take(size)) {}

  // Σₖ x[k] · matrix[k][r...]
  CF_INLINE static WideLanes combine_wide(const double* x, int count, Matrix matrix, int r) {
    WideLanes even{}, odd{};
    CF_UNROLL_4
    for (int k = 0; k < count; k += 2) {
      even += x[k] * widen(load(matrix[k] + r));
      odd += x[k + 1] * widen(load(matrix[k + 1] + r));
    }
    return even + odd;
  }

  // The float64 vectors here are zero past their end, and float32 ones are masked.
  template <class A>
  CF_INLINE static double dot_wide(const A* a, const double* b, int count) {
    WideLanes partial{};
    for (int k = 0; k < count; k += kLanes) {
      if constexpr (std::is_same_v<A, float>) {
        partial += widen(before(k, count, load(a + k))) * load(b + k);
      } else {
        partial += load(a + k) * load(b + k);
      }
    }
    return lane_sum(partial);
  }

  // `factor` may be null. Returns whether the solve converged.
  CF_FUNCTION bool solve(Team team, const Rows& rows, float shift, const float* right,
                         const Cholesky* factor) const {
    const int size = rows.problem.head.size;
    each(team, whole_lanes(size), [&](int k) CF_LAMBDA {
      solution[k] = direction[k] = image[k] = 0, residual[k] = k < size ? right[k] : 0.f;
    });
    const double goal = kTolerance * kTolerance * dot_wide(residual, residual, size);
    double previous = 1;
    for (int step = 0; step < 20 * size + 100; ++step) {
      const double remaining = dot_wide(residual, residual, size);
      if (!(remaining > goal)) return remaining <= goal;
      each(team, size, [&](int k) CF_LAMBDA { preconditioned[k] = residual[k]; });
      if (factor) factor->solve(team, preconditioned);
      const double alignment = dot_wide(preconditioned, residual, size);
      each(team, size,
           [&](int k) CF_LAMBDA { direction[k] = preconditioned[k] + alignment / previous * direction[k]; });
      multiply(team, rows, shift);
      const double length = alignment / dot_wide(direction, image, size);
      each(team, size,
           [&](int k) CF_LAMBDA { solution[k] += length * direction[k], residual[k] -= length * image[k]; });
      previous = alignment;
    }
    return false;
  }

 private:
  static constexpr double kTolerance = 1e-6;

  // image ← A·direction
  CF_INLINE void multiply(Team team, const Rows& rows, float shift) const {
    const Problem& problem = rows.problem;
    const int size = problem.head.size;
    const Matrix jacobian = rows.columns.jacobian();
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(by_row + r, widen(load(rows.bend + r)) * combine_wide(direction, size, jacobian, r));
    });
    each_group(team, size, [&](int k) CF_LAMBDA {
      WideLanes partial{};
      for (int r = 0; r < rows.count; r += kLanes) partial += widen(load(jacobian[k] + r)) * load(by_row + r);
      const double prior = problem.precision.data ? dot_wide(problem.precision[k], direction, size) : 0;
      put_once(image + k, lane_sum(partial) + prior + shift * direction[k]);
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
