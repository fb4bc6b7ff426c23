#include "bindings/call.h"

#include <time.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>

#include "bindings/tensors.h"

namespace cfrec {
namespace {

auto& kernels() {
  static std::map<std::string_view, std::map<std::string_view, Entry>> by_level;
  return by_level;
}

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

// One argument. A list of integers is held as a shape.
struct Value {
  static constexpr int kMostAxes = 9;  // one more than any kernel takes, so that the checks see too many

  const char* name;
  double number;
  void* address;
  int axes;
  int64_t shape[kMostAxes];

  // True for a tensor, which `view` then describes.
  bool read(PyObject* given, TensorView& view) {
    number = 0, address = nullptr, axes = 0;
    if (PyFloat_CheckExact(given) || PyLong_Check(given)) {
      number = PyFloat_CheckExact(given) ? PyFloat_AS_DOUBLE(given) : checked(PyLong_AsDouble(given));
    } else if (PyList_Check(given)) {
      axes = std::min<Py_ssize_t>(PyList_GET_SIZE(given), kMostAxes);
      for (int axis = 0; axis < axes; ++axis)
        shape[axis] = checked(PyLong_AsLongLong(PyList_GET_ITEM(given, axis)));
    } else if (PyTuple_Check(given)) {
      address = checked(PyLong_AsVoidPtr(checked(PyTuple_GetItem(given, 0))));
    } else if (view_of(given, view)) {
      address = view.address(), axes = std::min<int>(view.axes, kMostAxes);
      std::copy_n(view.shape, axes, shape);
      return true;
    } else if (given != Py_None) {
      number = checked(PyFloat_AsDouble(given));
    }
    return false;
  }
};

class PythonArguments final : public Arguments {
 public:
  PythonArguments(PyObject* values, PyObject* allocate) : allocate_(allocate) {
    if (PyDict_GET_SIZE(values) > kMostValues) throw std::runtime_error("The kernel has too many arguments.");
    PyObject *name, *given;
    TensorView view;
    int count = 0;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &given); ++count) {
      Value& value = values_[count];
      if (!(value.name = PyUnicode_AsUTF8(name))) throw PythonError();
      value.read(given, view);
      slots_[slot_of(value.name)] = count + 1;
    }
  }

  void pass_to(Entry entry) {
    const Gil<false> released(state_);
    entry(*this);
  }

  int64_t size(const char* name, int axis) const override {
    const Value& value = find(name);
    if (axis >= value.axes) throw std::runtime_error(std::string("The kernel needs more axes of ") + name);
    return value.shape[axis];
  }
  int axes(const char* name) const override { return find(name).axes; }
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
  static constexpr int kMostValues = 128;

  // A hash table of 256 slots, since a map's allocations would take longer than a small kernel.
  uint8_t slot_of(const char* name) const {
    uint8_t slot = 0;
    for (const char* letter = name; *letter; ++letter) slot = 33 * slot + *letter;
    while (slots_[slot] && std::strcmp(values_[slots_[slot] - 1].name, name)) ++slot;
    return slot;
  }
  const Value& find(const char* name) const {
    const int place = slots_[slot_of(name)];
    if (!place) throw std::runtime_error(std::string("The kernel needs the argument ") + name);
    return values_[place - 1];
  }
  void* address(const char* name) const override { return find(name).address; }

  PyObject* allocate_;
  PyThreadState* state_ = nullptr;
  Value values_[kMostValues];
  uint8_t slots_[256] = {};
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

PyObject* layout(PyObject*, PyObject* values) try {
  if (!PyDict_Check(values)) return PyErr_Format(PyExc_TypeError, "The arguments must be a dict.");
  std::string key;
  key.reserve(48 * PyDict_GET_SIZE(values));
  PyObject *name, *given;
  TensorView view;
  Value value;
  for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &given);) {
    int64_t form = given == Py_None ? -1 : PyList_Check(given) ? -2 : -3;
    if (value.read(given, view)) {
      form = int64_t(view.device_type) << 48 | int64_t(uint16_t(view.device_index)) << 32 | view.kind << 16 |
             view.bits << 8 | view.is_contiguous() << 4 | uintptr_t(value.address) % 16;
    } else if (form == -3 && !PyFloat_Check(given)) {
      std::memcpy(value.shape, &value.number, sizeof(double)), value.axes = 1;
    }
    const int64_t heading[] = {int64_t(uint64_t(PyObject_Hash(name)) + value.axes), form};
    key.append(reinterpret_cast<const char*>(heading), sizeof heading);
    key.append(reinterpret_cast<const char*>(value.shape), value.axes * sizeof value.shape[0]);
  }
  // Python would take longer to hash the key than it took to make.
  static std::unordered_map<std::string, int64_t> known;
  static int64_t latest = 0;
  if (known.size() > 4096) known.clear();
  return PyLong_FromLongLong(known.try_emplace(std::move(key), ++latest).first->second);
} catch (const PythonError&) {
  return nullptr;
}

PyObject* doubtful(PyObject*, PyObject* const* given, Py_ssize_t count) try {
  if (count != 2 || !PyDict_Check(given[0]) || !PyList_Check(given[1]))
    return PyErr_Format(PyExc_TypeError, "doubtful takes a dict and a list.");
  const std::unique_ptr<PyObject, decltype(&Py_DecRef)> left(checked(PyList_New(0)), Py_DecRef);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(given[1]); ++i) {
    PyObject* range = PyList_GET_ITEM(given[1], i);
    const auto part = [&](int place) { return checked(PyTuple_GetItem(range, place)); };
    const FewIntegers values(PyDict_GetItem(given[0], part(0)));
    const int64_t least = PyLong_AsLongLong(part(1)), below = checked(PyLong_AsLongLong(part(2)));
    bool within = values.count >= 0;
    for (int at = 0; at < values.count; ++at) within &= least <= values[at] && values[at] < below;
    if (!within) checked(PyList_Append(left.get(), range));
  }
  return Py_NewRef(left.get());
} catch (const PythonError&) {
  return nullptr;
}

PyObject* furthest(PyObject*, PyObject* const* given, Py_ssize_t count) try {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "furthest takes two tensors and a number.");
  const FewIntegers start(given[0]), length(given[1]);
  if (start.count < 0 || start.count != length.count) Py_RETURN_NONE;
  const int64_t most = checked(PyLong_AsLongLong(given[2]));
  int64_t end = 0;
  for (int at = 0; at < start.count; ++at) end = std::max(end, start[at] + std::min(length[at], most));
  return PyLong_FromLongLong(end);
} catch (const PythonError&) {
  return nullptr;
}

}  // namespace cfrec
