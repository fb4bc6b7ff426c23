#pragma once

#include "core/task.h"
#include "cuda/launch.h"

namespace cfrec::CFREC_LEVEL {

template <class Task>
constexpr int kMostThreads = Task::kOccupancy.teams * Task::kOccupancy.groups * kLanes;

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

template <class Task>
inline const void* const kKernel = some_kernel = address_of<kMostThreads<Task>>(run_tasks<Task>);

struct Runner {
  Arguments& args;
  const Gpu gpu;

  explicit Runner(Arguments& args) : args(args), gpu(args) {}

  template <class Task>
  void operator()(const Task& task) const {
    (*this)(task, task.queue(args));
  }

  template <class Task>
  void operator()(const Task& task, const Queue& queue) const {
    const auto bytes = [](const GpuWork& work, int64_t place, int groups, size_t fast_capacity) {
      const Scratch::Bytes used =
          scratch_bytes(*static_cast<const Task*>(work.task), *static_cast<const Queue*>(work.queue), place,
                        groups, fast_capacity);
      return GpuWork::Bytes{used.fast, used.slow};
    };
    gpu.launch({kKernel<Task>, &task, &queue, queue.count, queue.length ? queue.longest : nullptr,
                Task::kOccupancy.teams, Task::kOccupancy.groups, bytes});
  }
};

}  // namespace cfrec::CFREC_LEVEL
