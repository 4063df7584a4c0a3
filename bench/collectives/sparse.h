#pragma once

#include "bench/collectives/harness.h"
#include "bench/collectives/skewed_lookups.h"
#include "collectives/sparse/scheme.h"

namespace lockstep {

struct SparseBenchOptions {
  SkewedLookups lookups;
  SparseScheme scheme = SparseScheme::kAuto;
};

// Times both merging a rank's own rows (backward leaves one for each lookup) and summing them over all ranks.
BenchReport bench_sparse(BenchHarness& harness, const SparseBenchOptions& options);

}  // namespace lockstep
