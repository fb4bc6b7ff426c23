// Random numbers that are a function of where they are used, so that no order of work changes them.
#pragma once

#include <cstring>

#include "core/collective.h"

namespace cfrec::CFREC_LEVEL {

struct Random {
  uint64_t key;

  // An independent stream for each name.
  CF_ANYWHERE Random branch(uint64_t name) const {
    uint64_t x = key + (name + 1) * 0x9e3779b97f4a7c15;  // SplitMix64
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return {x ^ x >> 31};
  }

  // In (0, 1).
  CF_INLINE float uniform(uint32_t index) const {
    const uint32_t bits = mix(mix(index ^ uint32_t(key)) + uint32_t(key >> 32));
    return (int32_t(bits >> 9) + 0.5f) * 0x1p-23f;
  }

  // Box and Muller's transform. Without branches or library calls, a loop over it becomes SIMD code.
  CF_INLINE float normal(uint32_t index) const {
    const float radius = sqrtf(-2.f * logarithm(uniform(2 * index)));
    return radius * sine(3.14159265f * (uniform(2 * index + 1) - 0.5f));
  }

  // Gamma with rate 1 and a shape of at least 1, by Marsaglia and Tsang's rejection.
  CF_FUNCTION float gamma(double shape) const {
    const double d = shape - 1. / 3, c = 1 / sqrt(9 * d);
    for (uint32_t attempt = 0;; ++attempt) {
      const double x = branch(0).normal(attempt), base = 1 + c * x, v = base * base * base;
      if (v > 0 && log(double(branch(1).uniform(attempt))) < x * x / 2 + d * (1 - v + log(v))) return d * v;
    }
  }

 private:
  CF_INLINE static uint32_t mix(uint32_t x) {  // MurmurHash3's finaliser
    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    return x ^ x >> 16;
  }

  // x = 2ⁿ·m with m from √½ to √2, and log m = 2·atanh((m − 1)/(m + 1)).
  CF_INLINE static float logarithm(float x) {
    constexpr int32_t kRootOfHalf = 0x3f3504f3;
    int32_t bits;
    memcpy(&bits, &x, 4);
    const int32_t n = (bits - kRootOfHalf) >> 23;
    bits -= n * (1 << 23);
    memcpy(&x, &bits, 4);
    const float s = (x - 1.f) / (x + 1.f), t = s * s;
    return n * 0.69314718f + 2.f * s * (1.f + t * (1.f / 3 + t * (1.f / 5 + t * (1.f / 7))));
  }

  // For |x| ≤ π/2.
  CF_INLINE static float sine(float x) {
    float series = 1.f;
    CF_UNROLL
    for (int term = 10; term > 0; term -= 2) series = 1.f - series * x * x * (1.f / (term * (term + 1)));
    return x * series;
  }
};

}  // namespace cfrec::CFREC_LEVEL
