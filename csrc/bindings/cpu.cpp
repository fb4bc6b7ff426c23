#include "bindings/call.h"

namespace py = pybind11;

#define CFREC_DECLARE(level)        \
  namespace cfrec::level {          \
  void run_kernel(Arguments& args); \
  }
CFREC_DECLARE(baseline)
CFREC_DECLARE(threads)
CFREC_DECLARE(avx2)
CFREC_DECLARE(avx512)

PYBIND11_MODULE(_cpu, module) {
  py::dict levels;
  const auto offer = [&](const char* name, cfrec::Entry entry) {
    levels[name] = py::cpp_function(
        [entry](const std::string& kernel, const py::dict& values, const py::function& allocate) {
          cfrec::call(entry, kernel, values, allocate);
        });
  };
  // From slowest to fastest, and only those that this processor can run.
  offer("threads", cfrec::threads::run_kernel);
  offer("baseline", cfrec::baseline::run_kernel);
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) {
    offer("avx2", cfrec::avx2::run_kernel);
  }
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    offer("avx512", cfrec::avx512::run_kernel);
  }
#endif
  module.attr("levels") = levels;
}
