#pragma once

#include <pybind11/pybind11.h>

namespace lockstep {

// What lockstep/_table.py and lockstep/_saved_models.py need: tables, and the files that hold weights.
void bind_tables(pybind11::module_& module);

}  // namespace lockstep
