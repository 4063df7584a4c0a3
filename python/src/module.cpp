#include "python/src/bindings.h"

PYBIND11_MODULE(_core, module) {
  lockstep::bind_backend(module);
  lockstep::bind_fit(module);
}
