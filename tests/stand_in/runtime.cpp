// All work is done at once, when it is asked for. Streams only keep count of what they would have waited for.
#include <algorithm>
#include <cstring>
#include <map>

#include "cpu/subnormals.h"
#include "device.h"

// How many operations of the main and of the side stream are sure to have ended.
struct Progress {
  int64_t main, side;
};

namespace stand_in {
namespace {

// So few that blocks have to take several tasks even in a small test.
constexpr int kProcessors = 2;
constexpr int kStaticShared = 384;

int shared_per_processor, shared_per_block, blocks_per_processor;
std::map<const void*, size_t> allowed_shared;
const char* last_error = "";

Progress issued, main_stream;
int64_t needed_by_side;  // the main stream's copies, and all that it was given before there was a side stream
int side_streams;

cudaError_t fail(const char* what) {
  last_error = what;
  return cudaErrorLaunchFailure;
}

Progress& progress(cudaStream_t stream) { return stream ? *stream : main_stream; }

void issue(cudaStream_t stream) { stream ? stream->side = ++issued.side : main_stream.main = ++issued.main; }

cudaError_t copied(cudaStream_t stream, const void* to, size_t bytes) {
  issue(stream);
  needed_by_side = issued.main;
  const char* begin = static_cast<const char*>(to);
  return device.scratch.holds({begin, begin + bytes}) ? cudaSuccess
                                                      : fail("a copy goes outside the scratch memory");
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

// For __init__.py.
#pragma GCC visibility push(default)
extern "C" {

void begin_call(int per_processor, int per_block, int blocks, bool tf32, bool reversed) {
  shared_per_processor = per_processor, shared_per_block = per_block, blocks_per_processor = blocks;
  device = {.reversed = reversed, .tf32 = tf32};
  allowed_shared.clear();
  issued = main_stream = {}, needed_by_side = 0;
}

void use_scratch(char* memory, size_t bytes) {
  std::memset(memory, 0xff, bytes);
  device.scratch = {memory, memory + bytes};
}

bool streams_have_joined() { return main_stream.side == issued.side; }
}
#pragma GCC visibility pop

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorLaunchFailure"; }
const char* cudaGetErrorString(cudaError_t) { return last_error; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  const int values[] = {kProcessors, shared_per_processor, blocks_per_processor};
  return *value = values[which], cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void* kernel) {
  return kernel ? cudaSuccess : fail("invalid device function");
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute, int bytes) {
  if (bytes + kStaticShared > shared_per_block) return fail("a block may not have that much shared memory");
  return allowed_shared[kernel] = bytes, cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* address, dim3 grid, dim3 block, void** parameters, size_t shared,
                             cudaStream_t stream) {
  const Kernel& kernel = *static_cast<const Kernel*>(address);
  if (!grid.x || !block.x || block.x % 32 || block.x > kernel.most_threads)
    return fail("invalid configuration");
  if (shared > allowed_shared.emplace(address, (48 << 10) - kStaticShared).first->second)
    return fail("the launch asks for more shared memory than its kernel was allowed");
  if (stream && stream->main < needed_by_side) return fail("the side stream does not wait for the main one");
  if (!side_streams && !streams_have_joined()) return fail("the main stream does not wait for the side one");
  if (!stream) release_slabs();  // the side stream's launch comes second
  issue(stream);

  const cfrec::FlushSubnormals flush;
  gridDim = grid, blockDim = block;
  device.shared = {shared_memory, shared_memory + shared};
  for (unsigned turn = 0; turn < grid.x; ++turn) {
    blockIdx.x = device.reversed ? grid.x - 1 - turn : turn;
    const char* failure = run_block(kernel, parameters);
    if (!claim_slab() && !failure) failure = "two blocks share scratch memory";
    if (failure) return fail(failure);
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  const cudaError_t error = copied(stream, to, bytes);
  if (!error) std::memset(to, value, bytes);
  return error;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  const cudaError_t error = copied(stream, to, bytes);
  if (!error) std::memcpy(to, from, bytes);
  return error;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  issue(nullptr);  // stands for torch's work on the inputs
  ++side_streams, needed_by_side = issued.main;
  return *stream = new Progress{}, cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return --side_streams, delete stream, cudaSuccess; }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  Progress& own = progress(stream);
  return own = {std::max(own.main, event->main), std::max(own.side, event->side)}, cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = new Progress{}, cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return *event = progress(stream), cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }
