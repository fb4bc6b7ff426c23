// Launches tasks on torch's stream. Tasks that fit into shared memory get a block each. Otherwise there are
// as many blocks as the GPU holds, each with a slab of memory, and they take tasks from a counter.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "core/kernels.h"

namespace cfrec::CFREC_LEVEL {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// A task with a longer history gets a whole multiprocessor, or all others would wait for it at the end.
constexpr int64_t kLongHistory = 2048;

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

template <class Task>
constexpr int kMostThreads = Task::kSeating.teams * Task::kSeating.groups * kLanes;

template <class Task>
__global__ void __launch_bounds__(kMostThreads<Task>, 1)
    run_tasks(const __grid_constant__ Task task, const __grid_constant__ Queue queue,
              const __grid_constant__ Launch launch) {
  __shared__ int64_t next;
  const Team team;
  for (int64_t place = launch.first + blockIdx.x; place < launch.end; place = next) {
    char* slab = launch.memory + (launch.starts ? launch.starts[blockIdx.x] : launch.slab_bytes * blockIdx.x);
    run_task(team, task, queue, place, Scratch(team.groups(), fast_memory, launch.shared_bytes, slab));
    if (!launch.taken) return;
    if (threadIdx.x == 0) next = launch.first + gridDim.x + atomicAdd(launch.taken, 1);
    __syncthreads();
  }
}

// Starts where `main` has got to, and runs beside it until `join`.
class SideStream {
 public:
  explicit SideStream(cudaStream_t main) : main_(main) {
    check(cudaStreamCreateWithFlags(&own_, cudaStreamNonBlocking));
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    follow(main_, own_);
  }
  SideStream(const SideStream&) = delete;
  ~SideStream() { cudaEventDestroy(event_), cudaStreamDestroy(own_); }

  operator cudaStream_t() const { return own_; }
  void join() const { follow(own_, main_); }

 private:
  void follow(cudaStream_t ahead, cudaStream_t behind) const {
    check(cudaEventRecord(event_, ahead));
    check(cudaStreamWaitEvent(behind, event_));
  }

  cudaStream_t main_, own_;
  cudaEvent_t event_;
};

struct Runner {
  Arguments& args;
  const cudaStream_t stream = args.pointer<CUstream_st>("stream");
  const size_t budget = args.number("scratch_budget");
  const int processors = attribute(cudaDevAttrMultiProcessorCount);
  const int shared_per_processor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  const int most_blocks = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);

  struct Plan {
    Launch launch;
    int groups;
    int64_t blocks;
    std::vector<size_t> starts;
    size_t header, bytes;
  };

  int attribute(cudaDeviceAttr which) const {
    int value;
    check(cudaDeviceGetAttribute(&value, which, args.number("device")));
    return value;
  }

  size_t allowance(int teams) const {
    constexpr size_t kReserved = 1536;  // what the driver and the static variables take per block
    return (shared_per_processor / least(teams, most_blocks) - kReserved) / 128 * 128;
  }

  template <class Task>
  Plan plan(const Task& task, const Queue& queue, int64_t first, int64_t end, Seating seating) const {
    if (first == end) return {};
    const size_t allowed = allowance(seating.teams);
    const size_t wanted = scratch_bytes(task, queue, first, seating.groups, ~size_t(0)).fast + 128;
    Plan plan{{.first = first, .end = end, .shared_bytes = unsigned(least(allowed, wanted))},
              seating.groups,
              end - first};
    if (wanted <= allowed) return plan;

    // Which arrays fit into shared memory changes with the length, so a ragged slab has room for all.
    const auto slab_bytes = [&](int64_t block) {
      return scratch_bytes(task, queue, first + block, seating.groups, queue.length ? 0 : allowed).slow;
    };
    plan.blocks = least<int64_t>(plan.blocks, seating.teams * processors);
    if (queue.length) {
      size_t slab = 0;
      for (int64_t block = 0; block < plan.blocks && (block == 0 || plan.bytes < budget / 2); ++block) {
        if (block == 0 || queue.longest[first + block] != queue.longest[first + block - 1])
          slab = slab_bytes(block);
        plan.starts.push_back(std::exchange(plan.bytes, plan.bytes + slab));
      }
      plan.blocks = plan.starts.size();
    } else {
      plan.launch.slab_bytes = slab_bytes(0);
      plan.blocks = least<int64_t>(plan.blocks, budget / most<size_t>(plan.launch.slab_bytes, 1) + 1);
      plan.bytes = plan.blocks * plan.launch.slab_bytes;
    }
    plan.header = round_up<size_t>(sizeof(size_t) * (plan.starts.size() + 1), 256);
    plan.bytes = round_up<size_t>(plan.header + plan.bytes, 256);
    return plan;
  }

  void prepare(Plan& plan, char* memory) const {
    Launch& launch = plan.launch;
    launch.memory = memory + plan.header;
    if (plan.blocks < launch.end - launch.first) {
      launch.taken = reinterpret_cast<unsigned long long*>(memory);
      check(cudaMemsetAsync(memory, 0, sizeof(size_t), stream));
    }
    if (plan.starts.empty()) return;
    size_t* starts = reinterpret_cast<size_t*>(memory) + 1;
    check(cudaMemcpyAsync(starts, plan.starts.data(), sizeof(size_t) * plan.blocks, cudaMemcpyHostToDevice,
                          stream));
    launch.starts = starts;
  }

  template <class Task>
  void operator()(const Task& task, const Queue& queue) {
    constexpr Seating kSeating = Task::kSeating;
    const auto is_long = [](int64_t length) { return length > kLongHistory; };
    const int64_t long_tasks =
        queue.length && kSeating.groups > 1
            ? std::partition_point(queue.longest, queue.longest + queue.count, is_long) - queue.longest
            : 0;
    const Seating alone{1, kSeating.teams * kSeating.groups};
    Plan longer = plan(task, queue, 0, long_tasks, alone),
         usual = plan(task, queue, long_tasks, queue.count, kSeating);
    char* memory = args.allocate(longer.bytes + usual.bytes);
    prepare(longer, memory), prepare(usual, memory + longer.bytes);

    check(cudaFuncSetAttribute(run_tasks<Task>, cudaFuncAttributeMaxDynamicSharedMemorySize, allowance(1)));
    const auto start = [&](const Plan& own, cudaStream_t on) {
      if (own.blocks == 0) return;
      run_tasks<<<own.blocks, own.groups * kLanes, own.launch.shared_bytes, on>>>(task, queue, own.launch);
      check(cudaGetLastError());
    };
    if (longer.blocks == 0 || usual.blocks == 0) return start(longer.blocks ? longer : usual, stream);
    const SideStream side(stream);
    start(longer, stream), start(usual, side);
    side.join();
  }
};

}  // namespace

void run_kernel(Arguments& args) {
  check(cudaSetDevice(args.number("device")));
  dispatch(args, Runner{args});
}

}  // namespace cfrec::CFREC_LEVEL
