#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/src/backend/group.h"

namespace lockstep::backend {

// All ranks of the group call this together, without Python's lock.
c10::intrusive_ptr<c10d::Backend> make_backend(GroupOptions options);

}  // namespace lockstep::backend
