#pragma once

#include "cli/doctor/finding.h"
#include "collectives/link.h"

namespace lockstep::doctor {

struct Pair {
  int low = 0;
  int high = 0;
  Link link;  // The rate is that of each direction while both are busy.
};

// Collective, with the same result on all ranks. Pairs that have no rank in common are timed at the same time.
std::vector<Pair> measure_pairs(Communicator& communicator);

// Names the pairs that are far slower than others of their kind, within or across hosts. `hosts` is by rank.
Findings examine_pairs(std::span<const Pair> pairs, std::span<const std::string> hosts);

}  // namespace lockstep::doctor
