// On the CPU a team is one thread: a single group of SIMD lanes that never has to wait.
#pragma once

#include "cpu/fences.h"
#include "cpu/lanes.h"
#include "cpu/tiles.h"
#include "cpu/wide_lanes.h"

namespace cfrec::CFREC_LEVEL {

struct Team {
  static constexpr bool kSerial = true;
  // Users whom one group scores against each stretch of the catalogue while it is in cache.
  static constexpr int kScanUsers = 64;

  int groups() const { return 1; }
  int group() const { return 0; }
  int threads() const { return 1; }
  int thread() const { return 0; }
  void sync() const {}
  // Inside each_group: that group as a team of its own.
  Team own_group() const { return *this; }
  float* exchange() const { return nullptr; }
  void set_bits(uint32_t* word, uint32_t bits) const { *word |= bits; }
};

}  // namespace cfrec::CFREC_LEVEL
