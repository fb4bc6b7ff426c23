// Each thread is a fiber, and runs as far ahead of the others as CUDA allows: a lane until it needs its warp,
// and a warp until it needs its block. So what lacks a barrier goes wrong in one of the two orders.
#include "device.h"

#ifndef __x86_64__
#error "The stand-in switches between fibers only on x86-64."
#endif

namespace stand_in {
namespace {

constexpr int kMostThreads = 1024, kSavedRegisters = 6;
// In words. No power of two, or the tops of all stacks would share a few cache sets.
constexpr int kStack = (16 << 10) + 136;

alignas(16) void* stacks[kMostThreads][kStack];
void *fibers[kMostThreads], *host;  // the stack pointers of those that wait

const Kernel* kernel;
void** parameters;
const char* failure;
unsigned turn;  // the running thread's place in the order
Meeting warp_meeting, block_meeting;

// swapcontext would make a system call each time, and longjmp would spoil the prediction of every return.
[[gnu::naked, gnu::noipa]] void switch_stacks(void** /*leaving*/, void* /*resuming*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov %rsi, %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

inline void give_turn(void** leaving, unsigned next) {
  turn = next;
  threadIdx.x = device.reversed ? blockDim.x - 1 - turn : turn;
  switch_stacks(leaving, fibers[turn]);
}

void live() {
  kernel->call(*kernel, parameters);
  meet(Meeting::kExit);
}

}  // namespace

const char* run_block(const Kernel& given, void** values) {
  kernel = &given, parameters = values, failure = nullptr;
  for (unsigned i = 0; i < blockDim.x; ++i) {
    void** return_address = stacks[i] + kStack - 2;
    *return_address = reinterpret_cast<void*>(live);
    fibers[i] = return_address - kSavedRegisters;
  }
  give_turn(&host, 0);
  return failure;
}

void meet(Meeting meeting) {
  void** own = fibers + turn;
  if (turn % 32 == 0) warp_meeting = meeting;
  if (meeting != warp_meeting) fault("the lanes of a warp wait for different things");
  if (turn % 32 < 31) return give_turn(own, turn + 1);
  if (meeting < Meeting::kBarrier) return table_to_write ^= 1, give_turn(own, turn - 31);
  if (turn == 31) block_meeting = meeting;
  if (meeting != block_meeting) fault("some warps have ended while others wait at a barrier");
  if (turn + 1 < blockDim.x) return give_turn(own, turn + 1);
  meeting == Meeting::kBarrier ? give_turn(own, 0) : switch_stacks(own, host);
}

void fault(const char* what) {
  failure = what;
  switch_stacks(fibers + turn, host);
  __builtin_unreachable();
}

}  // namespace stand_in
