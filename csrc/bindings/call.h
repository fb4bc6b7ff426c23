// Python's C API, directly: a binding library would take a quarter of the whole build's time.
#pragma once

#include <Python.h>

#include "bindings/arguments.h"

namespace cfrec {

bool has_level(const char* level);

// run(level, kernel, values, allocate), without the GIL. A value is a tensor, None, a number, a list of
// integers, or a tuple that begins with an address.
PyObject* run(PyObject* module, PyObject* given);

// layout(values): bytes that hold all of them but the floats and what is in the tensors.
PyObject* layout(PyObject* module, PyObject* values);

// extremes(tensor): the least and the largest of a few int32 or int64 on the host. None for any other tensor.
PyObject* extremes(PyObject* module, PyObject* tensor);

}  // namespace cfrec
