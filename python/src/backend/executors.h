#pragma once

#include <map>

#include "python/src/backend/gpu_executor.h"
#include "python/src/backend/host_executor.h"

namespace lockstep::backend {

// A process group's executors: one for collectives on each kind of device, and one for each direction between two
// ranks, so that a send waits only for its own receive. The route from a rank to itself runs receives from any source.
class Executors {
 public:
  explicit Executors(GroupOptions options) : group_(std::move(options)) {}

  WorkPtr submit(Route route, Operation operation) { return executor(route).submit(std::move(operation)); }
  WorkPtr submit_collective(c10::Device device, Operation operation);

  // Returns a function that receives from the first peer that sends with this tag, and returns that peer's rank.
  std::function<int(const at::Tensor& on_host)> receiver_from_any(int tag);

  // Throws, and aborts the group, unless all ranks arrive within `timeout`.
  void monitored_barrier(Seconds timeout);

  void abort();

  // Finishes collectives and sends. Pending receives fail, since they may never be matched.
  void close();

 private:
  HostExecutor& executor(Route route);

  GroupContext group_;
  std::atomic<std::uint64_t> monitored_barriers_{0};
  std::mutex mutex_;
  bool closed_ = false;
  std::map<Route, HostExecutor> hosts_;
  std::optional<GpuExecutor> gpu_;
};

}  // namespace lockstep::backend
