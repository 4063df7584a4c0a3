#pragma once

#include <string>

#include "bench/collectives/skewed_lookups.h"

namespace lockstep {

struct ProjectionOptions {
  SkewedLookups lookups;
  double gbit_per_second = 100;
  double latency_us = 10;
  bool json = false;
};

// What the cost model expects of each scheme on 2 to 1,024 ranks. It runs nothing.
std::string project_costs(const ProjectionOptions& options);

}  // namespace lockstep
