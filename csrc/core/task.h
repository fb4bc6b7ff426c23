// What a back end needs to run a kernel. A kernel is a struct of its arguments with
//   plan(scratch, length)     its working arrays for a history of that length
//   run(team, work, index)    one task, such as one user
//   queue(args)               its tasks, unless the caller gives them
//   kOccupancy                how its teams share a GPU multiprocessor
#pragma once

#include <new>

#include "bindings/arguments.h"
#include "core/collective.h"

// Defines the kernel `name`, with a body that has `args` and the back end's `run`. For csrc/kernels.
#define CF_KERNEL(name)                                                                               \
  static void kernel_##name(Arguments& args, const Runner& run);                                      \
  [[maybe_unused]] static const bool enrolled_##name =                                                \
      enrol(CF_TEXT(CFREC_LEVEL), #name, [](Arguments& args) { kernel_##name(args, Runner(args)); }); \
  static void kernel_##name(Arguments& args, const Runner& run)
#define CF_TEXT(name) CF_QUOTE(name)
#define CF_QUOTE(name) #name

namespace cfrec::CFREC_LEVEL {

// The product sets how many registers a thread gets. A task of one group never runs with more.
struct Occupancy {
  int teams, groups;
};

// Rows of numbers whose columns lie across the lanes.
struct Matrix {
  float* data;
  int stride;

  CF_INLINE float* operator[](int row) const { return data + int64_t(row) * stride; }
  CF_ANYWHERE Matrix from(int row, int column = 0) const {
    return {data + int64_t(row) * stride + column, stride};
  }
};

// Hands out a team's memory: from the fast pool (a block's shared memory) what fits, in the order asked for.
class Scratch {
 public:
  struct Bytes {
    size_t fast, slow;
  };

  CF_ANYWHERE Scratch(int groups, char* fast, size_t fast_capacity, char* slow)
      : groups_(groups), fast_(fast), slow_(slow), fast_capacity_(fast_capacity) {}

  CF_ANYWHERE int groups() const { return groups_; }
  // How many rows a kernel that streams them should take at a time.
  CF_ANYWHERE int stretch() const { return Team::kSerial ? 256 : 32 * groups_; }

  // Padded to whole lanes.
  template <class T = float>
  CF_ANYWHERE T* take(int64_t count) {
    const size_t bytes = round_up<size_t>(count, most(kLanes, 16)) * sizeof(T);
    const bool fits = used_.fast + bytes + kFence <= fast_capacity_;
    const uintptr_t address = fits ? uintptr_t(fast_) + used_.fast : uintptr_t(slow_) + used_.slow;
    used_.fast += fits ? bytes + kFence : 0;
    used_.slow += fits ? 0 : bytes + kFence;
    if (kFence && (fast_ || slow_)) put_fence(reinterpret_cast<char*>(address), bytes);
    return reinterpret_cast<T*>(address);
  }

  CF_ANYWHERE Matrix matrix(int rows, int columns) {
    int stride = whole_lanes(columns);
    // A stride of many cache lines that is a power of two would put a column into a few cache sets.
    // It must never fall as `columns` grows: scratch is sized for the longest history alone.
    if (Team::kSerial && stride >= 64) stride = most(stride, stride / 64 * 64 + 16);
    // Likewise for the banks of shared memory. Elsewhere on a GPU, rows should start with a cache line.
    const size_t padded = sizeof(float) * (int64_t(rows) * (stride + 4) + kLanes);
    if (!Team::kSerial && used_.fast + padded <= fast_capacity_) stride += 4;
    return {take(int64_t(rows) * stride), stride};
  }

  CF_ANYWHERE Bytes used() const { return used_; }

 private:
  int groups_;
  char *fast_, *slow_;
  size_t fast_capacity_;
  Bytes used_{0, 0};
};

// The tasks of one launch. With `length`, they are ragged and run longest first.
struct Queue {
  int64_t count;
  const int64_t* order = nullptr;
  const int64_t* length = nullptr;
  const int64_t* longest = nullptr;  // on the host: the lengths in that order
  bool recurring = false;  // the same tasks come again soon, so each should stay with one core's cache

  static Queue again_and_again(int64_t count) { return {.count = count, .recurring = true}; }

  static Queue ragged(const Arguments& args) {
    return {args.size("length", 0), args.pointer<int64_t>("order"), args.pointer<int64_t>("length"),
            args.pointer<int64_t>("longest")};
  }
};

// A GPU thread has too few registers for the addresses of dozens of arrays. So a task with kSharesWork has
// one Work for its whole team, in fast memory, and changes its fields only through `agree`.
template <class Task>
constexpr bool kOneWork = !Team::kSerial && requires { Task::kSharesWork; };

template <class Task>
CF_ANYWHERE auto* room_for_work(const Task& task, Scratch& scratch) {
  using Work = decltype(task.plan(scratch, 0));
  return reinterpret_cast<Work*>(scratch.take(sizeof(Work) / sizeof(float)));
}

// Apart, so that the kernel's own registers never hold all the addresses.
template <class Work, class Task>
CF_APART void plan_into(Work* room, const Task& task, Scratch scratch, int length) {
  new (room) Work(task.plan(scratch, length));
}

// Enough for the task at this place in the queue and for all later ones.
template <class Task>
Scratch::Bytes scratch_bytes(const Task& task, const Queue& queue, int64_t place, int groups,
                             size_t fast_capacity) {
  Scratch counter(groups, nullptr, fast_capacity, nullptr);
  if constexpr (kOneWork<Task>) room_for_work(task, counter);
  task.plan(counter, queue.length ? queue.longest[place] : 0);
  return counter.used();
}

template <class Task>
CF_INLINE void run_task(Team team, const Task& task, const Queue& queue, int64_t place, Scratch scratch) {
  const int64_t index = queue.order ? queue.order[place] : place;
  const int length = queue.length ? queue.length[index] : 0;
  if constexpr (kOneWork<Task>) {
    auto* work = as_fast(room_for_work(task, scratch));
    once(team, [&]() CF_LAMBDA { plan_into(work, task, scratch, length); });
    task.run(team, *work, index);
  } else {
    auto work = task.plan(scratch, length);
    task.run(team, work, index);
  }
  team.sync();
  check_fences();
}

// As in cfrec_fast/ops/status.py.
enum Status : int8_t { kFound, kWeak, kNone, kNoHistory, kNoCandidates, kFailed, kTrainerNoise, kAtLimit };

}  // namespace cfrec::CFREC_LEVEL
