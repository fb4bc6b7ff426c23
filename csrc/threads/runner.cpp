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
    constexpr int kGroups = Task::kSeating.groups == 1 ? 1 : Team::kMostGroups;
    const size_t bytes = scratch_bytes(task, queue, 0, kGroups, 0).slow;
    char* memory = args.allocate(bytes);
    if (bytes) std::memset(memory, 0xff, bytes);  // NaNs, so that reading what nobody wrote shows too
    std::barrier<> barrier(kGroups);
    float exchange[2 * kGroups];
    std::jthread members[kGroups];
    for (int rank = 0; rank < kGroups; ++rank) {
      members[rank] = std::jthread([&, rank] {
        [[maybe_unused]] const FlushSubnormals flush;
        for (int64_t place = 0; place < queue.count; ++place) {
          run_task(Team{rank, kGroups, &barrier, exchange}, task, queue, place,
                   Scratch(kGroups, nullptr, 0, memory));
        }
      });
    }
  }
};

}  // namespace

void run_kernel(Arguments& args) { dispatch(args, Runner{args}); }

}  // namespace cfrec::CFREC_LEVEL
