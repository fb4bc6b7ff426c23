// Several Lanes that go through the same arithmetic, so that each weight loaded is used several times.
#pragma once

#include "core/collective.h"

namespace cfrec::CFREC_LEVEL {

template <int kCount>
struct Pack {
  static constexpr int kSize = kCount;
  Lanes at[kCount];

  template <class Member>
  CF_INLINE static Pack of(Member member) {
    Pack pack;
    CF_UNROLL
    for (int i = 0; i < kCount; ++i) pack.at[i] = member(i);
    return pack;
  }
  CF_INLINE static Pack all(float x) {
    return of([&](int) CF_LAMBDA { return splat(x); });
  }
  CF_INLINE static Pack read(const float* from, int step = kLanes) {
    return of([&](int i) CF_LAMBDA { return load(from + i * step); });
  }
  CF_INLINE void write(float* to) const {
    CF_UNROLL
    for (int i = 0; i < kCount; ++i) store(to + i * kLanes, at[i]);
  }

  CF_INLINE void add(float weight, const Pack& x) {
    CF_UNROLL
    for (int i = 0; i < kCount; ++i) at[i] += weight * x.at[i];
  }
  CF_INLINE Pack operator+(const Pack& x) const {
    return of([&](int i) CF_LAMBDA { return at[i] + x.at[i]; });
  }
  CF_INLINE Pack operator-(const Pack& x) const {
    return of([&](int i) CF_LAMBDA { return at[i] - x.at[i]; });
  }
  CF_INLINE Pack operator*(const Pack& x) const {
    return of([&](int i) CF_LAMBDA { return at[i] * x.at[i]; });
  }
  CF_INLINE friend Pack operator*(float weight, const Pack& x) { return all(weight) * x; }
  CF_INLINE Pack relu() const {
    return of([&](int i) CF_LAMBDA { return larger(at[i], Lanes{}); });
  }
};

using Single = Pack<1>;

}  // namespace cfrec::CFREC_LEVEL
