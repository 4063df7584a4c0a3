#include "python/src/bindings.h"

namespace lockstep {

void bind_fit(pybind11::module_& /*module*/) {}

}  // namespace lockstep
