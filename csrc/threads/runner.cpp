#include <thread>

#include "core/kernels.h"
#include "cpu/subnormals.h"

namespace cfrec::CFREC_LEVEL {
namespace {

struct Runner {
  Arguments& args;

  template <class Task>
  void operator()(const Task& task, const Queue& queue) {
    if (queue.count == 0) return;
    const size_t bytes = scratch_bytes(task, queue, 0, 0).slow;
    char* memory = args.allocate(bytes);
    if (bytes) std::memset(memory, 0xff, bytes);  // NaNs, so that reading what nobody wrote shows too
    std::barrier<> barrier(Team::kThreads);
    float exchange[2 * Team::kGroups];
    std::jthread members[Team::kThreads];
    for (int rank = 0; rank < Team::kThreads; ++rank) {
      members[rank] = std::jthread([&, rank] {
        [[maybe_unused]] const FlushSubnormals flush;
        for (int64_t place = 0; place < queue.count; ++place) {
          run_task(Team{rank, &barrier, exchange}, task, queue, place, Scratch(nullptr, 0, memory));
        }
      });
    }
  }
};

}  // namespace

void run_kernel(Arguments& args) { dispatch(args, Runner{args}); }

}  // namespace cfrec::CFREC_LEVEL
