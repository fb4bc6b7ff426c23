// The part of running tasks that is the same for every kernel, and that the host's compiler builds.
#pragma once

#include "bindings/arguments.h"

namespace cfrec {

// A stretch of the queue. Block b starts with its task b. Tasks come longest first, so none of the block's
// later ones needs more scratch than that one: the slabs shrink from block to block.
struct Launch {
  int64_t first, end;
  unsigned long long* taken;  // null when each block has one task
  const size_t* starts;       // null when all slabs have `slab_bytes`
  char* memory;
  size_t slab_bytes;
  unsigned shared_bytes;
};

struct GpuWork {
  struct Bytes {
    size_t fast, slow;
  };

  const void* kernel;  // takes the task, the queue and a Launch
  const void *task, *queue;
  int64_t count;
  const int64_t* longest;  // null unless the tasks are ragged
  int teams, groups;
  Bytes (*scratch_bytes)(const GpuWork&, int64_t place, int groups, size_t fast_capacity);
};

// The GPU and stream of one call.
class Gpu {
 public:
  explicit Gpu(Arguments& args);
  void launch(const GpuWork& work) const;

 private:
  struct Plan;

  size_t allowance(int teams) const;
  Plan plan(const GpuWork& work, int64_t first, int64_t end, int teams, int groups) const;
  void prepare(Plan& plan, char* memory) const;

  Arguments& args_;
  void* stream_;
  size_t budget_;
  int processors_, shared_per_processor_, most_blocks_;
};

// Whether this build's kernels load on a device: `error` is CUDA's name for why not, or null.
struct Probe {
  const char *error, *description;
  int driver, runtime;  // as 1000·major + 10·minor
};
Probe probe(int device);

// For `probe`. Each kernel puts itself here when the module loads.
inline const void* some_kernel = nullptr;

}  // namespace cfrec
