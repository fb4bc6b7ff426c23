// The device that the stand-in pretends to be. It runs one block at a time, and of that one thread.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda_runtime_api.h"

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace stand_in {

struct Span {
  const char *begin, *end;

  bool holds(Span part) const { return begin <= part.begin && part.end <= end; }
};

struct Kernel {
  void (*function)();
  void (*call)(const Kernel&, void** parameters);
  unsigned most_threads;
};

struct Device {
  bool reversed, tf32;
  Span shared, scratch;  // of the present launch
};
inline Device device;
alignas(128) inline char shared_memory[228 << 10];

// block.cpp

enum class Meeting { kShuffle, kBallot, kProduct, kWarpBarrier, kBarrier, kExit };

// What a warp's lanes show each other. There are two in turn, since early lanes go on while late ones still
// read.
struct Table {
  uint64_t words[32];
  float left[16][8], right[8][8];
};
inline Table tables[2];
inline int table_to_write;

// Null, or what went wrong.
const char* run_block(const Kernel& kernel, void** parameters);
// Lets the other threads run until all of the warp, or of the block, have come to the same kind of meeting.
void meet(Meeting meeting);
// Ends the launch with an error.
[[noreturn]] void fault(const char* what);

// fences.cpp

constexpr size_t kFence = 16;
inline bool leads() { return threadIdx.x == (device.reversed ? blockDim.x - 1 : 0); }
void put_fence(char* array, size_t bytes);
void check_fences();
// False if the block that just ran has used scratch memory of one that a GPU may run at the same time.
bool claim_slab();
void release_slabs();

}  // namespace stand_in
