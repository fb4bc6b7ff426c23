// Python's C API, directly: a binding library would take a quarter of the whole build's time.
#pragma once

#include <Python.h>

#include "bindings/arguments.h"

namespace cfrec {

bool has_level(const char* level);

// run(level, kernel, values, allocate), without the GIL. A value is a number, or a pair of an address and a
// shape.
PyObject* run(PyObject* module, PyObject* given);

}  // namespace cfrec
