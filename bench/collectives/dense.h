#pragma once

#include "bench/collectives/harness.h"
#include "worker/settings/settings.h"

namespace lockstep {

struct DenseBenchOptions {
  std::uint64_t bytes = 0;  // The size of the buffer of floats.
  bool own_buffer = false;  // Use the caller's memory, not the communicator's.
  WireFormat wire = WireFormat::kFp32;
  bool beside_mpi = false;  // Also time MPI_Allreduce, if MPI joins the ranks and the data is in host memory.
};

BenchReport bench_dense(BenchHarness& harness, const DenseBenchOptions& options);

}  // namespace lockstep
