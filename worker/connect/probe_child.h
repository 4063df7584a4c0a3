#pragma once

#include "worker/hardware/gpus.h"

namespace lockstep {

// The whole life of the process in which a worker tries NCCL: it waits for orders, runs the start-up test, and reports.
// It ends when the worker closes its socket or dies. Throws InputError if no worker started it.
[[noreturn]] void serve_as_probe(const Gpus& gpus);

}  // namespace lockstep
