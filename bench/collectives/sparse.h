#pragma once

#include "bench/collectives/harness.h"
#include "bench/collectives/skewed_lookups.h"
#include "collectives/sparse/scheme.h"

namespace lockstep {

struct SparseBenchOptions {
  SkewedLookups lookups;
  SparseScheme scheme = SparseScheme::kAuto;
};

// Times the whole way from a row for each lookup, as backward leaves them, to the sums of all ranks.
BenchReport bench_sparse(BenchHarness& harness, const SparseBenchOptions& options);

}  // namespace lockstep
