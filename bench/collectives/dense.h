#pragma once

#include "bench/collectives/harness.h"

namespace lockstep {

struct DenseBenchOptions {
  std::uint64_t bytes = 0;  // Of floats.
  bool own_buffer = false;  // The caller's memory, rather than the communicator's.
  bool bfloat16 = false;    // On the wire.
  bool beside_mpi = false;  // Also time MPI_Allreduce, if MPI joins the ranks and the data is in host memory.
};

BenchReport bench_dense(BenchHarness& harness, const DenseBenchOptions& options);

}  // namespace lockstep
