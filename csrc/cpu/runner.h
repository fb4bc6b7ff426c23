#pragma once

#include "core/task.h"
#include "cpu/launch.h"

namespace cfrec::CFREC_LEVEL {

struct Runner {
  Arguments& args;
  const int threads;

  explicit Runner(Arguments& args) : args(args), threads(args.number("threads")) {}

  template <class Task>
  void operator()(const Task& task) const {
    (*this)(task, task.queue(args));
  }

  template <class Task>
  void operator()(const Task& task, const Queue& queue) const {
    if (queue.count == 0) return;
    const auto run = [](const CpuWork& work, int64_t place, char* scratch) {
      run_task(Team(), *static_cast<const Task*>(work.task), *static_cast<const Queue*>(work.queue), place,
               Scratch(1, nullptr, 0, scratch));
    };
    launch(args, threads,
           {queue.count, queue.recurring, scratch_bytes(task, queue, 0, 1, 0).slow, &task, &queue, run});
  }
};

}  // namespace cfrec::CFREC_LEVEL
