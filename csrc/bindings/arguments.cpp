#include <pybind11/stl.h>

#include <chrono>
#include <map>
#include <vector>

#include "bindings/call.h"

namespace py = pybind11;

namespace cfrec {
namespace {

class PythonArguments final : public Arguments {
 public:
  PythonArguments(const std::string& kernel, const py::dict& values, const py::function& allocate)
      : kernel_(kernel), allocate_(allocate) {
    for (const auto& [name, value] : values) {
      if (py::isinstance<py::tuple>(value)) {
        tensors_.emplace(name.cast<std::string>(), value.cast<Tensor>());
      } else {
        numbers_.emplace(name.cast<std::string>(), value.cast<double>());
      }
    }
  }

  int64_t size(const char* name, int axis) const override { return tensors_.at(name).second.at(axis); }
  int axes(const char* name) const override { return tensors_.at(name).second.size(); }
  double number(const char* name) const override { return numbers_.at(name); }
  bool is(const char* kernel) const override { return kernel_ == kernel; }

  char* allocate(size_t bytes) override {
    if (bytes > allocated_) {
      py::gil_scoped_acquire gil;
      memory_ = reinterpret_cast<char*>(allocate_(bytes).cast<uintptr_t>());
      allocated_ = bytes;
    }
    return memory_;
  }

  bool interrupted() override {
    if (!interrupted_ && Clock::now() - polled_ > std::chrono::milliseconds(100)) {
      py::gil_scoped_acquire gil;
      interrupted_ = PyErr_CheckSignals() != 0;
      polled_ = Clock::now();
    }
    return interrupted_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Tensor = std::pair<uintptr_t, std::vector<int64_t>>;

  void* address(const char* name) const override { return reinterpret_cast<void*>(tensors_.at(name).first); }

  const std::string& kernel_;
  const py::function& allocate_;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, double> numbers_;
  char* memory_ = nullptr;
  size_t allocated_ = 0;
  Clock::time_point polled_ = Clock::now();
  bool interrupted_ = false;
};

}  // namespace

void call(Entry entry, const std::string& kernel, const py::dict& values, const py::function& allocate) {
  PythonArguments arguments(kernel, values, allocate);
  {
    py::gil_scoped_release released;
    entry(arguments);
  }
  if (PyErr_Occurred()) throw py::error_already_set();
}

}  // namespace cfrec
