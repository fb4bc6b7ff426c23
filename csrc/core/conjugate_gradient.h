// Conjugate gradients on Hessian-vector products, for one of two systems:
//
//   among the dimensions   (JᵀWJ + precision + shift·I)·x = b
//   among the rows         (JJᵀ + shift·I)·x = J·b
//
// It serves systems too large to factor, and polishes float32 factors of ill-conditioned ones, which then
// precondition it. Short histories make x huge in directions that J cancels, so the sums are float64.
#pragma once

#include "core/problem.h"

namespace cfrec::CFREC_LEVEL {

struct ConjugateGradient {
  bool among_rows = false;
  int short_stride, long_stride;
  double *solution, *residual, *direction, *image;
  float* preconditioned;
  double* between;

  // With room for each group to solve its own system.
  CF_ANYWHERE ConjugateGradient(Scratch& scratch, int size, int rows)
      : short_stride(whole_lanes(size)),
        long_stride(whole_lanes(most(size, rows))),
        solution(scratch.take<double>(scratch.groups() * short_stride)),
        residual(scratch.take<double>(scratch.groups() * short_stride)),
        direction(scratch.take<double>(scratch.groups() * short_stride)),
        image(scratch.take<double>(scratch.groups() * short_stride)),
        preconditioned(scratch.take(scratch.groups() * short_stride)),
        between(scratch.take<double>(int64_t(scratch.groups()) * long_stride)) {}

  CF_INLINE ConjugateGradient of_group(int group) const {
    ConjugateGradient own = *this;
    const int apart = group * short_stride;
    own.solution += apart, own.residual += apart, own.direction += apart, own.image += apart;
    own.preconditioned += apart, own.between += int64_t(group) * long_stride;
    return own;
  }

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

  // Returns whether the solve converged.
  CF_FUNCTION bool solve(Team team, const Rows& rows, float shift, const float* right, const Cholesky& factor,
                         bool factored) const {
    const int dimensions = rows.problem.head.size, size = among_rows ? round_up(rows.count, 4) : dimensions;
    each(team, whole_lanes(dimensions), [&](int k) CF_LAMBDA {
      solution[k] = direction[k] = image[k] = 0, residual[k] = between[k] = k < dimensions ? right[k] : 0.f;
    });
    if (among_rows) to_rows(team, rows, between, residual);
    // Among the dimensions J damps the error that is left; among the rows nothing does.
    const double tolerance = among_rows ? 1e-10 : 1e-6;
    const double goal = tolerance * tolerance * dot_wide(residual, residual, size);
    double previous = 1;
    for (int step = 0; step < 20 * size + 100; ++step) {
      const double remaining = dot_wide(residual, residual, size);
      if (!(remaining > goal)) return remaining <= goal;
      each(team, size, [&](int k) CF_LAMBDA { preconditioned[k] = residual[k]; });
      if (factored) factor.solve(team, preconditioned);
      const double alignment = dot_wide(preconditioned, residual, size);
      each(team, size,
           [&](int k) CF_LAMBDA { direction[k] = preconditioned[k] + alignment / previous * direction[k]; });
      multiply(team, rows, shift, size);
      const double length = alignment / dot_wide(direction, image, size);
      each(team, size,
           [&](int k) CF_LAMBDA { solution[k] += length * direction[k], residual[k] -= length * image[k]; });
      previous = alignment;
    }
    return false;
  }

 private:
  // out ← W·J·x
  CF_INLINE static void to_rows(Team team, const Rows& rows, const double* x, double* out) {
    each_lanes(team, rows.count, [&](int r) CF_LAMBDA {
      store(out + r,
            widen(load(rows.bend + r)) * combine_wide(x, rows.problem.head.size, rows.columns.jacobian(), r));
    });
  }

  // out ← Jᵀ·x
  CF_INLINE static void to_dimensions(Team team, const Rows& rows, const double* x, double* out) {
    const Matrix jacobian = rows.columns.jacobian();
    each_group(team, rows.problem.head.size / 4, [&](int four) CF_LAMBDA {
      WideLanes sums[4] = {};
      for (int r = 0; r < rows.count; r += kLanes) {
        CF_UNROLL
        for (int t = 0; t < 4; ++t) sums[t] += widen(load(jacobian[4 * four + t] + r)) * load(x + r);
      }
      CF_UNROLL
      for (int t = 0; t < 4; ++t) put_once(out + 4 * four + t, lane_sum(sums[t]));
    });
  }

  // image ← A·direction
  CF_INLINE void multiply(Team team, const Rows& rows, float shift, int size) const {
    const Matrix precision = rows.problem.precision;
    if (among_rows) to_dimensions(team, rows, direction, between);
    to_rows(team, rows, among_rows ? between : direction, among_rows ? image : between);
    if (!among_rows) to_dimensions(team, rows, between, image);
    each_lanes(team, size, [&](int k) CF_LAMBDA {
      WideLanes total = load(image + k) + double(shift) * load(direction + k);
      if (precision.data) total += combine_wide(direction, size, precision, k);
      store(image + k, total);
    });
  }
};

}  // namespace cfrec::CFREC_LEVEL
