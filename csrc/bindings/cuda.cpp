#include "bindings/call.h"
#include "cuda/launch.h"

namespace {

PyObject* probe(PyObject*, PyObject* given) {
  int device;
  if (!PyArg_ParseTuple(given, "i", &device)) return nullptr;
  const cfrec::Probe found = cfrec::probe(device);
  return Py_BuildValue("ssiis", found.error, found.description, found.driver, found.runtime, CFREC_BUILT_FOR);
}

PyMethodDef functions[] = {{"probe", probe, METH_VARARGS}, {"run", cfrec::run, METH_VARARGS}, {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_cuda", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit__cuda() { return PyModuleDef_Init(&module); }
