#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/src/backend/group_context.h"

namespace lockstep::backend {

// All ranks of the group call this together, without the GIL.
c10::intrusive_ptr<c10d::Backend> make_backend(GroupOptions options);

}  // namespace lockstep::backend
