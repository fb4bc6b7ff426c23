// Python's C API, directly: a binding library would take a quarter of the whole build's time.
#pragma once

#include <Python.h>

#include "bindings/arguments.h"

namespace cfrec {

bool has_level(const char* level);

// run(level, kernel, values, allocate), without the GIL. A value is a tensor, None, a number, a list of
// integers, or a tuple that begins with an address.
PyObject* run(PyObject* module, PyObject* given);

// layout(values): a number that only values get which differ in no more than floats and the tensors'
// contents.
PyObject* layout(PyObject* module, PyObject* values);

// These two settle the checks of a few integers on the host, and leave all others to torch.
// doubtful(values, ranges): those of the (name, least, below) that are not seen to hold.
PyObject* doubtful(PyObject* module, PyObject* const* given, Py_ssize_t count);
// furthest(start, length, most): the largest start + min(length, most), or None.
PyObject* furthest(PyObject* module, PyObject* const* given, Py_ssize_t count);

}  // namespace cfrec
