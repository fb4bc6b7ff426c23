// OpenMP threads take tasks from a shared counter.
#include "cpu/launch.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "cpu/subnormals.h"

namespace cfrec {
namespace {

// Each calling thread keeps a little memory, since asking torch takes longer than a small kernel.
char* scratch(Arguments& args, size_t bytes) {
  struct alignas(64) Kept {
    char bytes[1 << 20];
  };
  thread_local const std::unique_ptr<Kept> kept(new Kept);
  return bytes <= sizeof(Kept) ? kept->bytes : args.allocate(bytes);
}

}  // namespace

void launch(Arguments& args, int threads, const CpuWork& work) {
  const int used = std::min<int64_t>(threads, work.count);
  char* memory = scratch(args, work.scratch_bytes * used);
  const int64_t handful = std::clamp<int64_t>(work.count / (256 * used), 1, 16);
  std::atomic<int64_t> next = 0;
  const auto serve = [&](int thread, int team) {
    const FlushSubnormals flush;
    int64_t turn = thread;
    const auto take = [&] {
      return work.recurring ? handful * std::exchange(turn, turn + team) : next.fetch_add(handful);
    };
    for (int64_t first; (first = take()) < work.count;) {
      for (int64_t place = first; place < std::min(first + handful, work.count); ++place)
        work.run(work, place, memory + work.scratch_bytes * thread);
      if (thread == 0 && !work.recurring && args.interrupted()) next = work.count;
    }
  };
  if (used == 1) return serve(0, 1);
#pragma omp parallel num_threads(used)
  serve(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace cfrec
