// Reads a torch tensor in nanoseconds and without libtorch, through DLPack's C exchange API (version 1).
#pragma once

#include <Python.h>

#include <cstdint>

namespace cfrec {

struct PythonError {};  // which Python already knows of

// DLPack's DLTensor. It is valid while the tensor lives and stays as it is.
struct TensorView {
  static constexpr int kHost = 1, kSigned = 0;

  char* data;
  int32_t device_type, device_index, axes;
  uint8_t kind, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t offset;

  int64_t count() const {
    int64_t all = 1;
    for (int axis = 0; axis < axes; ++axis) all *= shape[axis];
    return all;
  }
  void* address() const { return count() ? data + offset : nullptr; }
  bool is_contiguous() const {
    int64_t step = 1;
    for (int axis = axes; axis-- > 0; step *= shape[axis])
      if (shape[axis] != 1 && strides[axis] != step) return count() == 0;
    return true;
  }
};

// False for an object that is no tensor.
inline bool view_of(PyObject* object, TensorView& view) {
  struct Exchange {
    uint32_t major, minor;
    const void *older, *allocate, *take, *give;
    int (*view)(void* object, TensorView* out);
  };
  static PyObject* type = nullptr;
  static const Exchange* exchange = nullptr;
  if (!type) {
    PyObject* torch = PyImport_ImportModule("torch");
    PyObject* tensor = torch ? PyObject_GetAttrString(torch, "Tensor") : nullptr;
    PyObject* capsule = tensor ? PyObject_GetAttrString(tensor, "__dlpack_c_exchange_api__") : nullptr;
    exchange =
        static_cast<Exchange*>(capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : nullptr);
    if (!exchange) throw PythonError();
    while (exchange && exchange->major != 1) exchange = static_cast<const Exchange*>(exchange->older);
    if (!exchange) {
      PyErr_SetString(PyExc_RuntimeError, "This torch lacks version 1 of DLPack. Upgrade cfrec_fast.");
      throw PythonError();
    }
    type = tensor;
  }
  if (!PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(type))) return false;
  if (exchange->view(object, &view)) throw PythonError();
  return true;
}

}  // namespace cfrec
