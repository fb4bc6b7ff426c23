#pragma once

#include <pybind11/pybind11.h>

#include <string>

#include "bindings/arguments.h"

namespace cfrec {

// Runs a kernel without the GIL. A value is a number, or a pair of an address and a shape.
void call(Entry entry, const std::string& kernel, const pybind11::dict& values,
          const pybind11::function& allocate);

}  // namespace cfrec
