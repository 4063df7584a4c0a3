#pragma once

#include <map>

#include "python/src/backend/lane.h"

namespace lockstep::backend {

// A process group's lanes: one for its collectives on each kind of device, and one for each direction between two
// ranks, so that a send waits for nothing but its own receive.
class Lanes {
 public:
  explicit Lanes(GroupOptions options) : group_(std::move(options)) {}

  c10::intrusive_ptr<c10d::Work> submit(c10::Device device, Operation operation, Route route = {}) {
    route.device = device.type();
    std::unique_lock lock{mutex_};
    TORCH_CHECK_WITH(DistBackendError, !closed_, "lockstep: this process group has been destroyed");
    Lane& lane = lanes_.try_emplace(route, group_, route, device).first->second;
    lock.unlock();
    TORCH_CHECK_VALUE(lane.device() == device, operation.title, ": this rank has used ", lane.device(),
                      " and now brings a tensor on ", device, ". Run one process for each GPU.");
    return lane.submit(std::move(operation));
  }

  void abort() { group_.abort.raise("lockstep: this process group has been aborted"); }

  // Finishes collectives and sends. A receive that is still open may never be met, so it fails.
  void close() {
    if (const std::scoped_lock lock{mutex_}; std::exchange(closed_, true)) return;
    for (auto& [route, lane] : lanes_) {
      if (route.to != group_.rank) lane.close();
    }
    group_.abort.raise("lockstep: this process group has been destroyed");
    for (auto& [route, lane] : lanes_) lane.close();
  }

 private:
  Group group_;
  std::mutex mutex_;
  bool closed_ = false;
  std::map<Route, Lane> lanes_;
};

}  // namespace lockstep::backend
