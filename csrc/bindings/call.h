// Python's C API, directly: a binding library would take a quarter of the whole build's time.
#pragma once

#include <Python.h>

#include "bindings/arguments.h"

namespace cfrec {

bool has_level(const char* level);

// run(level, kernel, values, allocate), without the GIL. A value is a tensor, None, a number, a list of
// integers, a tuple that begins with an address, or what `read` gave for other values.
PyObject* run(PyObject* module, PyObject* given);

// read(values): them in a capsule, which is valid while they live and stay as they are; and their layout, a
// number that only values get which differ in no more than floats and the tensors' contents.
PyObject* read(PyObject* module, PyObject* values);

// doubtful(capsule, demands): those that are not seen to hold, which is told only of a few integers on the
// host. A demand is (name, least, below), or (start, length, total, most); see cfrec_fast/ops/signature.py.
PyObject* doubtful(PyObject* module, PyObject* const* given, Py_ssize_t count);

}  // namespace cfrec
