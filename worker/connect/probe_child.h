#pragma once

#include "worker/hardware/gpus.h"

namespace lockstep {

// The main function of the child in which a worker tries NCCL: it waits for a request, runs the start-up test, and
// reports. It exits when the worker closes its socket or dies. Throws InputError if no worker started it.
[[noreturn]] void serve_as_probe(const Gpus& gpus);

}  // namespace lockstep
