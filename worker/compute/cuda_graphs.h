#pragma once

#include "worker/compute/compute.h"

namespace lockstep {

// Replays a whole pass with one launch, for models so small that the GPU would otherwise wait for the host. Records on
// the current stream, which must not be the default one.
std::unique_ptr<Replayer> make_cuda_graphs();

}  // namespace lockstep
