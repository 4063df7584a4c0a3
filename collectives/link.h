#pragma once

#include "collectives/communicator.h"

namespace lockstep {

// What one message from a rank to a peer costs while all ranks send at once.
struct Link {
  double latency_seconds = 0;
  double bytes_per_second = 0;
};

// Times a few real transfers, in a fraction of a second. A collective: all ranks get the same figures.
Link measure_link(Communicator& communicator);

// The size of a gradient bucket whose all-reduce spends most of its time on bytes rather than on latency.
std::size_t bucket_bytes_for(Link link, int ranks);

}  // namespace lockstep
