// Launches tasks on torch's stream. Tasks that fit into shared memory get a block each. Otherwise there are
// as many blocks as the GPU holds, each with a slab of memory, and they take tasks from a counter.
#include "cuda/launch.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace cfrec {
namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// A task with a longer history gets a whole multiprocessor, or all others would wait for it at the end.
constexpr int64_t kLongHistory = 2048;
constexpr int kWarp = 32;

size_t aligned(size_t bytes) { return (bytes + 255) / 256 * 256; }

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

}  // namespace

struct Gpu::Plan {
  Launch launch;
  int groups;
  int64_t blocks;
  std::vector<size_t> starts;
  size_t header, bytes;
};

Gpu::Gpu(Arguments& args)
    : args_(args), stream_(args.pointer<void>("stream")), budget_(args.number("scratch_budget")) {
  const int device = args.number("device");
  check(cudaSetDevice(device));
  check(cudaDeviceGetAttribute(&processors_, cudaDevAttrMultiProcessorCount, device));
  check(cudaDeviceGetAttribute(&shared_per_processor_, cudaDevAttrMaxSharedMemoryPerMultiprocessor, device));
  check(cudaDeviceGetAttribute(&most_blocks_, cudaDevAttrMaxBlocksPerMultiprocessor, device));
}

size_t Gpu::allowance(int teams) const {
  constexpr size_t kReserved = 1536;  // what the driver and the static variables take per block
  return (shared_per_processor_ / std::min(teams, most_blocks_) - kReserved) / 128 * 128;
}

Gpu::Plan Gpu::plan(const GpuWork& work, int64_t first, int64_t end, int teams, int groups) const {
  if (first == end) return {};
  const size_t allowed = allowance(teams);
  const size_t wanted = work.scratch_bytes(work, first, groups, ~size_t(0)).fast + 128;
  Plan plan{
      {.first = first, .end = end, .shared_bytes = unsigned(std::min(allowed, wanted))}, groups, end - first};
  if (wanted <= allowed) return plan;

  // Which arrays fit into shared memory changes with the length, so a ragged slab has room for all.
  const auto slab_bytes = [&](int64_t block) {
    return work.scratch_bytes(work, first + block, groups, work.longest ? 0 : allowed).slow;
  };
  plan.blocks = std::min<int64_t>(plan.blocks, teams * processors_);
  if (work.longest) {
    size_t slab = 0;
    for (int64_t block = 0; block < plan.blocks && (block == 0 || plan.bytes < budget_ / 2); ++block) {
      if (block == 0 || work.longest[first + block] != work.longest[first + block - 1])
        slab = slab_bytes(block);
      plan.starts.push_back(std::exchange(plan.bytes, plan.bytes + slab));
    }
    plan.blocks = plan.starts.size();
  } else {
    plan.launch.slab_bytes = slab_bytes(0);
    plan.blocks = std::min<int64_t>(plan.blocks, budget_ / std::max<size_t>(plan.launch.slab_bytes, 1) + 1);
    plan.bytes = plan.blocks * plan.launch.slab_bytes;
  }
  plan.header = aligned(sizeof(size_t) * (plan.starts.size() + 1));
  plan.bytes = aligned(plan.header + plan.bytes);
  return plan;
}

void Gpu::prepare(Plan& plan, char* memory) const {
  const auto stream = static_cast<cudaStream_t>(stream_);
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

void Gpu::launch(const GpuWork& work) const {
  const auto stream = static_cast<cudaStream_t>(stream_);
  const auto is_long = [](int64_t length) { return length > kLongHistory; };
  const int64_t long_tasks =
      work.longest && work.groups > 1
          ? std::partition_point(work.longest, work.longest + work.count, is_long) - work.longest
          : 0;
  Plan longer = plan(work, 0, long_tasks, 1, work.teams * work.groups),
       usual = plan(work, long_tasks, work.count, work.teams, work.groups);
  char* memory = args_.allocate(longer.bytes + usual.bytes);
  prepare(longer, memory), prepare(usual, memory + longer.bytes);

  check(cudaFuncSetAttribute(work.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowance(1)));
  const auto start = [&](const Plan& own, cudaStream_t on) {
    if (own.blocks == 0) return;
    const void* parameters[] = {work.task, work.queue, &own.launch};
    check(cudaLaunchKernel(work.kernel, dim3(own.blocks), dim3(own.groups * kWarp),
                           const_cast<void**>(parameters), own.launch.shared_bytes, on));
  };
  if (longer.blocks == 0 || usual.blocks == 0) return start(longer.blocks ? longer : usual, stream);
  const SideStream side(stream);
  start(longer, stream), start(usual, side);
  side.join();
}

Probe probe(int device) {
  Probe found{.runtime = CUDART_VERSION};
  cudaDriverGetVersion(&found.driver);
  cudaFuncAttributes attributes;
  cudaError_t error = cudaSetDevice(device);
  if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, some_kernel);
  if (error != cudaSuccess)
    found.error = cudaGetErrorName(error), found.description = cudaGetErrorString(error);
  cudaGetLastError();
  return found;
}

}  // namespace cfrec
