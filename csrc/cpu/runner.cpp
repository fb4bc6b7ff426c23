// Compiled once per SIMD level. OpenMP threads take tasks from a shared counter.
#include <omp.h>

#include <atomic>

#include "core/kernels.h"
#include "cpu/subnormals.h"

namespace cfrec::CFREC_LEVEL {
namespace {

struct Runner {
  Arguments& args;
  const int threads = args.number("threads");

  template <class Task>
  void operator()(const Task& task, const Queue& queue) {
    if (queue.count == 0) return;
    const int used = least<int64_t>(threads, queue.count);
    const size_t bytes = scratch_bytes(task, queue, 0, 1, 0).slow;
    char* memory = args.allocate(bytes * used);
    const int64_t handful = most<int64_t>(1, least<int64_t>(16, queue.count / (256 * used)));
    std::atomic<int64_t> next = 0;
#pragma omp parallel num_threads(used) if (used > 1)
    {
      [[maybe_unused]] const FlushSubnormals flush;
      const int thread = omp_get_thread_num();
      const auto run = [&](int64_t place) {
        run_task(Team(), task, queue, place, Scratch(1, nullptr, 0, memory + bytes * thread));
      };
      int64_t turn = thread;
      const auto take = [&] {
        return queue.recurring ? handful * std::exchange(turn, turn + omp_get_num_threads())
                               : next.fetch_add(handful);
      };
      for (int64_t first; (first = take()) < queue.count;) {
        for (int64_t place = first; place < least(first + handful, queue.count); ++place) run(place);
        if (thread == 0 && !queue.recurring && args.interrupted()) next = queue.count;
      }
    }
  }
};

}  // namespace

void run_kernel(Arguments& args) { dispatch(args, Runner{args}); }

}  // namespace cfrec::CFREC_LEVEL
