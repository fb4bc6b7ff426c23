#include "bindings/call.h"
#include "cuda/launch.h"

namespace {

PyObject* probe(PyObject*, PyObject* given) {
  int device;
  if (!PyArg_ParseTuple(given, "i", &device)) return nullptr;
  const cfrec::Probe found = cfrec::probe(device);
  return Py_BuildValue("ssii", found.error, found.description, found.driver, found.runtime);
}

PyObject* built_for(PyObject*, PyObject*) { return PyUnicode_FromString(CFREC_BUILT_FOR); }

PyMethodDef functions[] = {{"built_for", built_for, METH_NOARGS},
                           {"probe", probe, METH_VARARGS},
                           {"run", cfrec::run, METH_VARARGS},
                           {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_cuda", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit__cuda() { return PyModuleDef_Init(&module); }
