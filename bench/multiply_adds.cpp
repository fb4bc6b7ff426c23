// Keeps one core's multiply-add units busy, and returns the number of operations. For test_floors.py.
#include "cpu/lanes.h"

using namespace cfrec::CFREC_LEVEL;

extern "C" double multiply_adds(int rounds, float* number) {
  constexpr int kChains = 12;
  const Lanes x = splat(*number);
  Lanes sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = x + float(i);
  for (int round = 0; round < rounds; ++round) {
    CF_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] = sums[i] * x + x;
  }
  for (int i = 0; i < kChains; ++i) *number += lane_sum(sums[i]);
  return 2. * kChains * kLanes * rounds;
}
