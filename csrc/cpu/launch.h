// The part of running tasks that is the same for every kernel and SIMD level.
#pragma once

#include "bindings/arguments.h"

namespace cfrec {

struct CpuWork {
  int64_t count;
  bool recurring;
  size_t scratch_bytes;
  const void *task, *queue;
  void (*run)(const CpuWork&, int64_t place, char* scratch);
};

void launch(Arguments& args, int threads, const CpuWork& work);

}  // namespace cfrec
