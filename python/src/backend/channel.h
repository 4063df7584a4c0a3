#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>

#include "collectives/host_values.h"
#include "python/src/backend/sparse_sums.h"

namespace lockstep::backend {

// A communicator, and what its operations keep between calls.
struct Channel {
  explicit Channel(std::unique_ptr<Communicator> connected) : communicator(std::move(connected)) {}

  std::unique_ptr<Communicator> communicator;
  HostValues values{*communicator};
  SparseSums sparse{*communicator, values};
  std::multimap<std::int64_t, at::Tensor> unclaimed;  // By tag: bytes that came while another tag was awaited.
};

}  // namespace lockstep::backend
