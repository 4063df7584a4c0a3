#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <vector>

#include "collectives/host_values.h"
#include "python/src/backend/group.h"
#include "python/src/backend/sparse_sums.h"

namespace lockstep::backend {

// Who talks over a channel: the whole group, or one rank to another.
struct Route {
  static constexpr int kEveryone = -1;

  int from = kEveryone;
  int to = kEveryone;
  c10::DeviceType device = c10::kCPU;

  auto operator<=>(const Route&) const = default;
};

// A communicator, and what its operations keep between calls. Between two ranks, the sender is its rank 0.
struct Channel {
  // The ranks of the route call this together. A GPU's work goes on `stream`.
  Channel(Group& group, Route route, std::optional<c10::Stream> stream);

  std::unique_ptr<Communicator> communicator;
  HostValues values{*communicator};
  SparseSums sparse{*communicator, values};
  std::multimap<std::int64_t, at::Tensor> unclaimed;  // By tag: bytes that came while another tag was awaited.
};

}  // namespace lockstep::backend
