#include "bindings/call.h"

#include <time.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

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
  static constexpr int64_t kFloat = -3, kWhole = -4;
  static constexpr int kMostAxes = 9;  // one more than any kernel takes, so that the checks see too many

  const char* name;
  double number;
  void* address;
  int axes;
  int few, bits;  // for a short tensor of int32 or int64 on the host: how many it holds; otherwise −1
  int64_t shape[kMostAxes];

  int64_t operator[](int at) const {
    return bits == 32 ? static_cast<const int32_t*>(address)[at] : static_cast<const int64_t*>(address)[at];
  }

  // Returns what belongs to its layout, besides the shape.
  int64_t read(PyObject* given) {
    TensorView view;
    number = 0, address = nullptr, axes = 0, few = -1;
    if (PyFloat_CheckExact(given) || PyLong_Check(given)) {
      number = PyFloat_CheckExact(given) ? PyFloat_AS_DOUBLE(given) : checked(PyLong_AsDouble(given));
    } else if (PyList_Check(given)) {
      axes = std::min<Py_ssize_t>(PyList_GET_SIZE(given), kMostAxes);
      for (int axis = 0; axis < axes; ++axis)
        shape[axis] = checked(PyLong_AsLongLong(PyList_GET_ITEM(given, axis)));
      return -2;
    } else if (PyTuple_Check(given)) {
      address = checked(PyLong_AsVoidPtr(checked(PyTuple_GetItem(given, 0))));
    } else if (given == Py_None) {
      return -1;
    } else if (view_of(given, view)) {
      address = view.address(), axes = std::min<int>(view.axes, kMostAxes);
      std::copy_n(view.shape, axes, shape);
      const bool contiguous = view.is_contiguous(), on_host = view.device_type == TensorView::kHost;
      if (on_host && contiguous && view.kind == TensorView::kSigned && view.bits >= 32 && view.count() <= 512)
        few = view.count(), bits = view.bits;
      return int64_t(view.device_type) << 48 | int64_t(uint16_t(view.device_index)) << 32 | view.kind << 16 |
             view.bits << 8 | contiguous << 4 | uintptr_t(address) % 16;
    } else {
      number = checked(PyFloat_AsDouble(given));
    }
    return PyFloat_Check(given) ? kFloat : kWhole;
  }
};

// A hash table of 256 slots, since a map's allocations would take longer than a small kernel.
class Values {
 public:
  static constexpr int kMost = 128;
  static constexpr const char* kCapsule = "cfrec_fast.Values";

  Values() {}  // not `= default`, with which `new Values()` would clear them all

  // With the GIL. A block of this size would make malloc merge its small ones, which torch needs again at
  // once.
  static void* operator new(size_t bytes) {
    return spare_ ? std::exchange(spare_, nullptr) : ::operator new(bytes);
  }
  static void operator delete(void* block) { ::operator delete(std::exchange(spare_, block)); }

  static const Values& in(PyObject* capsule) {
    return *static_cast<const Values*>(checked(PyCapsule_GetPointer(capsule, kCapsule)));
  }

  Value& add(PyObject* name) {
    if (count_ == kMost) throw std::runtime_error("The kernel has too many arguments.");
    Value& value = values_[count_];
    value.name = checked(PyUnicode_AsUTF8(name));
    slots_[slot_of(value.name)] = ++count_;
    return value;
  }
  const Value* find(const char* name) const {
    const int place = slots_[slot_of(name)];
    return place ? values_ + place - 1 : nullptr;
  }

 private:
  uint8_t slot_of(const char* name) const {
    uint8_t slot = 0;
    for (const char* letter = name; *letter; ++letter) slot = 33 * slot + *letter;
    while (slots_[slot] && std::strcmp(values_[slots_[slot] - 1].name, name)) ++slot;
    return slot;
  }

  static inline void* spare_ = nullptr;
  int count_ = 0;
  uint8_t slots_[256] = {};
  Value values_[kMost];
};

class PythonArguments final : public Arguments {
 public:
  PythonArguments(PyObject* values, PyObject* allocate) : allocate_(allocate) {
    PyObject *name, *given;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &given);) {
      if (PyCapsule_CheckExact(given)) {
        earlier_ = &Values::in(given);
      } else {
        own_.add(name).read(given);
      }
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
  const Value& find(const char* name) const {
    const Value* value = earlier_ ? earlier_->find(name) : nullptr;
    if (!value && !(value = own_.find(name)))
      throw std::runtime_error(std::string("The kernel needs the argument ") + name);
    return *value;
  }
  void* address(const char* name) const override { return find(name).address; }

  PyObject* allocate_;
  PyThreadState* state_ = nullptr;
  Values own_;
  const Values* earlier_ = nullptr;
  char* memory_ = nullptr;
  size_t allocated_ = 0;
  double polled_ = now();
  bool interrupted_ = false;
};

struct Hash : std::hash<std::string_view> {
  using is_transparent = void;
};

// Python would take longer to hash a layout than it took to make.
int64_t number_of(std::string_view layout) {
  static std::unordered_map<std::string, int64_t, Hash, std::equal_to<>> known;
  static int64_t latest = 0;
  if (const auto found = known.find(layout); found != known.end()) return found->second;
  if (known.size() > 4096) known.clear();
  return known[std::string(layout)] = ++latest;
}

bool is_seen_to_hold(const Values& values, PyObject* demand) {
  const auto part = [&](int place) { return checked(PyTuple_GetItem(demand, place)); };
  const auto integers = [&](int place) {
    const Value* value = values.find(checked(PyUnicode_AsUTF8(part(place))));
    return value && value->few >= 0 ? value : nullptr;
  };
  const auto number = [&](int place) { return int64_t(checked(PyLong_AsLongLong(part(place)))); };
  const Value* first = integers(0);
  if (!first) return false;
  bool holds = true;
  if (PyTuple_GET_SIZE(demand) == 3) {
    const int64_t least = number(1), below = number(2);
    for (int at = 0; at < first->few; ++at) holds &= least <= (*first)[at] && (*first)[at] < below;
    return holds;
  }
  const Value* length = integers(1);
  if (!length || length->few != first->few) return false;
  const int64_t total = number(2), most = number(3);
  for (int at = 0; at < first->few; ++at)
    holds &= (*length)[at] >= 0 && (*first)[at] <= total - std::min((*length)[at], most);
  return holds;
}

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

PyObject* read(PyObject*, PyObject* given_values) try {
  if (!PyDict_Check(given_values)) return PyErr_Format(PyExc_TypeError, "The arguments must be a dict.");
  auto values = std::make_unique<Values>();
  int64_t layout[Values::kMost * (2 + Value::kMostAxes)], *end = layout;
  PyObject *name, *given;
  for (Py_ssize_t position = 0; PyDict_Next(given_values, &position, &name, &given);) {
    Value& value = values->add(name);
    const int64_t form = value.read(given);
    *end++ = uint64_t(PyObject_Hash(name)) + value.axes, *end++ = form;
    end = std::copy_n(value.shape, value.axes, end);
    if (form == Value::kWhole) std::memcpy(end++, &value.number, sizeof(double));
  }
  const long long key = number_of({reinterpret_cast<const char*>(layout), (end - layout) * sizeof *end});
  const auto free = [](PyObject* own) {
    delete static_cast<Values*>(PyCapsule_GetPointer(own, Values::kCapsule));
  };
  PyObject* capsule = checked(PyCapsule_New(values.get(), Values::kCapsule, free));
  values.release();
  return Py_BuildValue("NL", capsule, key);
} catch (const PythonError&) {
  return nullptr;
} catch (const std::exception& error) {
  return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
}

PyObject* doubtful(PyObject*, PyObject* const* given, Py_ssize_t count) try {
  if (count != 2 || !PyList_Check(given[1]))
    return PyErr_Format(PyExc_TypeError, "doubtful takes what read gave, and a list.");
  const Values& values = Values::in(given[0]);
  const std::unique_ptr<PyObject, decltype(&Py_DecRef)> left(checked(PyList_New(0)), Py_DecRef);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(given[1]); ++i) {
    PyObject* demand = PyList_GET_ITEM(given[1], i);
    if (!is_seen_to_hold(values, demand)) checked(PyList_Append(left.get(), demand));
  }
  return Py_NewRef(left.get());
} catch (const PythonError&) {
  return nullptr;
}

}  // namespace cfrec
