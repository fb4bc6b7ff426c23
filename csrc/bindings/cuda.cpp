#include "bindings/call.h"

namespace py = pybind11;

namespace cfrec::gpu {
void run_kernel(Arguments& args);
}

PYBIND11_MODULE(_cuda, module) {
  module.def("run", [](const std::string& kernel, const py::dict& values, const py::function& allocate) {
    cfrec::call(cfrec::gpu::run_kernel, kernel, values, allocate);
  });
}
