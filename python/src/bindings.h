#pragma once

#include <pybind11/pybind11.h>

namespace lockstep {

void bind_backend(pybind11::module_& module);
void bind_fit(pybind11::module_& module);

}  // namespace lockstep
