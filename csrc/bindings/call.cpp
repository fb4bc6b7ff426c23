#include "bindings/call.h"

#include <time.h>

#include <map>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace cfrec {
namespace {

auto& kernels() {
  static std::map<std::string_view, std::map<std::string_view, Entry>> by_level;
  return by_level;
}

struct PythonError {};  // which Python already knows of

template <class T>
T checked(T result) {
  if (PyErr_Occurred()) throw PythonError();
  return result;
}

template <bool kHold>
struct Gil {
  PyThreadState*& state;

  explicit Gil(PyThreadState*& state) : state(state) { set(kHold); }
  ~Gil() noexcept(false) { set(!kHold); }  // Python unwinds a daemon thread that asks for it during exit
  void set(bool hold) { hold ? PyEval_RestoreThread(state) : void(state = PyEval_SaveThread()); }
};

double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

class PythonArguments final : public Arguments {
 public:
  PythonArguments(PyObject* values, PyObject* allocate) : allocate_(allocate) {
    PyObject *name, *given, *address, *shape;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &given);) {
      Value& value = values_[checked(PyUnicode_AsUTF8(name))];
      if (!PyTuple_Check(given)) {
        value.number = checked(PyFloat_AsDouble(given));
        continue;
      }
      checked(PyArg_ParseTuple(given, "OO!", &address, &PyTuple_Type, &shape));
      value.address = checked(PyLong_AsVoidPtr(address));
      value.shape.resize(PyTuple_Size(shape));
      for (size_t axis = 0; axis < value.shape.size(); ++axis)
        value.shape[axis] = checked(PyLong_AsLongLong(PyTuple_GetItem(shape, axis)));
    }
  }

  void pass_to(Entry entry) {
    const Gil<false> released(state_);
    entry(*this);
  }

  int64_t size(const char* name, int axis) const override { return find(name).shape.at(axis); }
  int axes(const char* name) const override { return find(name).shape.size(); }
  double number(const char* name) const override { return find(name).number; }

  char* allocate(size_t bytes) override {
    if (bytes > allocated_) {
      const Gil<true> held(state_);
      if (interrupted_) throw PythonError();
      PyObject* address = checked(PyObject_CallFunction(allocate_, "n", Py_ssize_t(bytes)));
      memory_ = static_cast<char*>(PyLong_AsVoidPtr(address));
      Py_DECREF(address);
      allocated_ = checked(bytes);
    }
    return memory_;
  }

  bool interrupted() override {
    if (!interrupted_ && now() - polled_ > 0.1) {
      const Gil<true> held(state_);
      interrupted_ = PyErr_CheckSignals() != 0;
      polled_ = now();
    }
    return interrupted_;
  }

 private:
  struct Value {
    double number = 0;
    void* address = nullptr;
    std::vector<int64_t> shape;
  };

  const Value& find(const char* name) const {
    const auto found = values_.find(name);
    if (found == values_.end())
      throw std::runtime_error(std::string("The kernel needs the argument ") + name);
    return found->second;
  }
  void* address(const char* name) const override { return find(name).address; }

  PyObject* allocate_;
  PyThreadState* state_ = nullptr;
  std::map<std::string_view, Value> values_;
  char* memory_ = nullptr;
  size_t allocated_ = 0;
  double polled_ = now();
  bool interrupted_ = false;
};

}  // namespace

bool enrol(const char* level, const char* kernel, Entry entry) { return kernels()[level][kernel] = entry; }
bool has_level(const char* level) { return kernels().contains(level); }

PyObject* run(PyObject*, PyObject* given) {
  const char *level, *kernel;
  PyObject *values, *allocate;
  if (!PyArg_ParseTuple(given, "ssO!O", &level, &kernel, &PyDict_Type, &values, &allocate)) return nullptr;
  if (!has_level(level) || !kernels()[level].contains(kernel))
    return PyErr_Format(PyExc_RuntimeError, "This build has no kernel %s for %s.", kernel, level);
  try {
    PythonArguments(values, allocate).pass_to(kernels()[level][kernel]);
  } catch (const PythonError&) {
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
}

}  // namespace cfrec
