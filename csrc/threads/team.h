// For tests only: a team of host threads with real barriers, so that a missing barrier in
// csrc/core shows on a machine without a GPU.
#pragma once

#include <atomic>
#include <barrier>

#include "cpu/lanes.h"
#include "cpu/tiles.h"
#include "cpu/wide_lanes.h"

namespace cfrec::CFREC_LEVEL {

struct Team {
  static constexpr bool kSerial = false;
  static constexpr int kMostGroups = 3;
  static constexpr int kScanUsers = 8;

  int rank, members;
  std::barrier<>* barrier;
  float* shared;

  int groups() const { return members; }
  int group() const { return rank; }
  int threads() const { return members; }
  int thread() const { return rank; }
  void sync() const {
    if (members > 1) barrier->arrive_and_wait();
  }
  Team own_group() const { return {0, 1, nullptr, nullptr}; }
  float* exchange() const { return shared; }
  void set_bits(uint32_t* word, uint32_t bits) const { std::atomic_ref(*word).fetch_or(bits); }
};

}  // namespace cfrec::CFREC_LEVEL
