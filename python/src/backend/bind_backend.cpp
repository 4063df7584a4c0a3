#include "python/src/bindings.h"

namespace lockstep {

void bind_backend(pybind11::module_& /*module*/) {}

}  // namespace lockstep
