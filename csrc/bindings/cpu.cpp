#include "bindings/call.h"

namespace {

// From slowest to fastest, and only those that were built and that this processor can run.
PyObject* levels(PyObject*, PyObject*) {
  PyObject* names = PyList_New(0);
  const auto offer = [&](const char* level) {
    if (!names || !cfrec::has_level(level)) return;
    PyObject* name = PyUnicode_FromString(level);
    if (!name || PyList_Append(names, name)) Py_CLEAR(names);
    Py_XDECREF(name);
  };
  offer("baseline");
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2"))
    offer("avx2");
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    offer("avx512");
#endif
  return names;
}

PyMethodDef functions[] = {{"levels", levels, METH_NOARGS},
                           {"run", cfrec::run, METH_VARARGS},
                           {"read", cfrec::read, METH_O},
                           {"doubtful", PyCFunction(cfrec::doubtful), METH_FASTCALL},
                           {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&module); }
