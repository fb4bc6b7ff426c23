// Lanes in float64, as two registers: GCC would pass one vector of twice the width through the stack.
#pragma once

#include "cpu/lanes.h"

namespace cfrec::CFREC_LEVEL {

struct WideLanes {
  typedef double Half __attribute__((vector_size(4 * kLanes), aligned(8)));
  Half low, high;

  CF_INLINE WideLanes operator+(const WideLanes& x) const { return {low + x.low, high + x.high}; }
  CF_INLINE WideLanes operator*(const WideLanes& x) const { return {low * x.low, high * x.high}; }
  CF_INLINE void operator+=(const WideLanes& x) { *this = *this + x; }
  CF_INLINE friend WideLanes operator*(double a, const WideLanes& x) { return {a * x.low, a * x.high}; }
};

CF_INLINE WideLanes load(const double* from) {
  const auto* halves = reinterpret_cast<const WideLanes::Half*>(from);
  return {halves[0], halves[1]};
}
CF_INLINE void store(double* to, const WideLanes& x) {
  auto* halves = reinterpret_cast<WideLanes::Half*>(to);
  halves[0] = x.low, halves[1] = x.high;
}

CF_INLINE WideLanes widen(Lanes x) {
#if defined(__AVX512F__)
  return {_mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, x, 0)),
          _mm512_maskz_cvtps_pd(0xff, _mm512_maskz_extractf32x8_ps(0xff, x, 1))};
#elif defined(__AVX2__)
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(x)), _mm256_cvtps_pd(_mm256_extractf128_ps(x, 1))};
#else
  return {WideLanes::Half{x[0], x[1]}, WideLanes::Half{x[2], x[3]}};
#endif
}
CF_INLINE Lanes narrow(const WideLanes& x) {
  return per_lane(
      [&](int lane) { return float(lane < kLanes / 2 ? x.low[lane] : x.high[lane - kLanes / 2]); });
}
CF_INLINE double lane_sum(const WideLanes& x) {
  const WideLanes::Half both = x.low + x.high;
  double sum = 0;
  for (int lane = 0; lane < kLanes / 2; ++lane) sum += both[lane];
  return sum;
}

}  // namespace cfrec::CFREC_LEVEL
