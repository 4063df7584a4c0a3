#pragma once

#include <map>

#include "python/src/backend/card_lane.h"
#include "python/src/backend/lane.h"

namespace lockstep::backend {

// A process group's lanes: one for its collectives on each kind of device, and one for each direction between two
// ranks, so that a send waits for nothing but its own receive. The lane from a rank to itself is for receives from any.
class Lanes {
 public:
  explicit Lanes(GroupOptions options) : group_(std::move(options)) {}

  WorkPtr submit(Route route, Operation operation) { return lane(route).submit(std::move(operation)); }
  WorkPtr submit_collective(c10::Device device, Operation operation);

  // Its result waits for the first peer that sends with this tag, and returns that rank.
  std::function<int(const at::Tensor& on_host)> receiver_from_any(int tag);

  // Fails, and ends the group, unless all ranks come within `timeout`.
  void monitored_barrier(Seconds timeout);

  void abort();

  // Finishes collectives and sends. A receive that is still open may never be met, so it fails.
  void close();

 private:
  Lane& lane(Route route);

  Group group_;
  std::atomic<std::uint64_t> monitored_barriers_{0};
  std::mutex mutex_;
  bool closed_ = false;
  std::map<Route, Lane> lanes_;
  std::optional<CardLane> card_;
};

}  // namespace lockstep::backend
