// Launches tasks on torch's stream: as many blocks as the GPU holds, which take tasks from a counter.
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "core/kernels.h"

namespace cfrec::CFREC_LEVEL {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Block b starts with task b. Tasks come longest first, so none of its later ones needs more scratch
// than that one: the slabs shrink from block to block.
struct Slabs {
  unsigned long long* taken;
  const size_t* starts;  // null when all slabs have `bytes`
  char* memory;
  size_t bytes;
  unsigned shared_bytes;
};

template <class Task>
__global__ void __launch_bounds__(Team::kThreads, Task::kTeamsPerProcessor)
    run_tasks(const __grid_constant__ Task task, const __grid_constant__ Queue queue,
              const __grid_constant__ Slabs slabs) {
  extern __shared__ __align__(128) char shared[];
  __shared__ int64_t next;
  char* slab = slabs.memory + (slabs.starts ? slabs.starts[blockIdx.x] : slabs.bytes * blockIdx.x);
  for (int64_t place = blockIdx.x; place < queue.count; place = next) {
    run_task(Team(), task, queue, place, Scratch(shared, slabs.shared_bytes, slab));
    if (threadIdx.x == 0) next = gridDim.x + atomicAdd(slabs.taken, 1);
    __syncthreads();
  }
}

struct Runner {
  Arguments& args;
  const cudaStream_t stream = args.pointer<CUstream_st>("stream");
  const size_t budget = args.number("scratch_budget");
  const int processors = attribute(cudaDevAttrMultiProcessorCount);
  const int shared_per_processor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);

  int attribute(cudaDeviceAttr which) const {
    int value;
    check(cudaDeviceGetAttribute(&value, which, args.number("device")));
    return value;
  }

  template <class Task>
  void operator()(const Task& task, const Queue& queue) {
    if (queue.count == 0) return;
    constexpr size_t kReservedShared = 1280;  // what the driver and the static variables take per block
    const size_t allowance = shared_per_processor / Task::kTeamsPerProcessor - kReservedShared;
    const size_t shared_bytes = least(allowance, scratch_bytes(task, queue, 0, 0).slow);
    check(cudaFuncSetAttribute(run_tasks<Task>, cudaFuncAttributeMaxDynamicSharedMemorySize, allowance));
    int resident;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, run_tasks<Task>, Team::kThreads,
                                                        shared_bytes));

    // Which arrays fit into shared memory changes with the length, so a ragged slab has room for all.
    const auto slab_bytes = [&](int64_t place) {
      return scratch_bytes(task, queue, place, queue.length ? 0 : shared_bytes).slow;
    };
    int64_t blocks = least<int64_t>(queue.count, int64_t(resident) * processors);
    const size_t first = slab_bytes(0);
    std::vector<size_t> starts{0, first};
    if (queue.length) {
      while (int64_t(starts.size()) <= blocks && starts.back() < budget)
        starts.push_back(starts.back() + slab_bytes(starts.size() - 1));
      blocks = starts.size() - 1;
    } else if (first > 0) {
      blocks = least<int64_t>(blocks, budget / first + 1);
    }

    const size_t header = round_up<size_t>(sizeof(size_t) * (starts.size() + 1), 256);
    char* memory = args.allocate(header + (queue.length ? starts.back() : first * blocks));
    size_t* device_starts = reinterpret_cast<size_t*>(memory) + 1;
    check(cudaMemsetAsync(memory, 0, sizeof(size_t), stream));
    if (queue.length) {
      check(cudaMemcpyAsync(device_starts, starts.data(), sizeof(size_t) * blocks, cudaMemcpyHostToDevice,
                            stream));
    }
    const Slabs slabs{reinterpret_cast<unsigned long long*>(memory), queue.length ? device_starts : nullptr,
                      memory + header, first, unsigned(shared_bytes)};
    run_tasks<<<blocks, Team::kThreads, shared_bytes, stream>>>(task, queue, slabs);
    check(cudaGetLastError());
  }
};

}  // namespace

void run_kernel(Arguments& args) {
  check(cudaSetDevice(args.number("device")));
  dispatch(args, Runner{args});
}

}  // namespace cfrec::CFREC_LEVEL
