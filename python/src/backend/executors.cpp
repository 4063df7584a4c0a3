#include "python/src/backend/executors.h"

#include "base/text.h"
#include "python/src/backend/diagnostics.h"
#include "python/src/backend/transfers.h"

namespace lockstep::backend {

HostExecutor& Executors::executor(Route route) {
  const std::scoped_lock lock{mutex_};
  TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
  return hosts_.try_emplace(route, group_, route).first->second;
}

WorkPtr Executors::submit_collective(c10::Device device, Operation operation) {
  if (device.is_cpu()) return submit({}, std::move(operation));
  {
    const std::scoped_lock lock{mutex_};
    TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
    if (!gpu_) gpu_.emplace(group_, device);
  }
  TORCH_CHECK_VALUE(gpu_->device() == device, operation.title, ": this rank has used ", gpu_->device(),
                    " and now brings a tensor on ", device, ". Run one process for each GPU.");
  return gpu_->submit(std::move(operation));
}

std::function<int(const at::Tensor&)> Executors::receiver_from_any(int tag) {
  std::map<int, HostExecutor*> from_peers;
  for (int peer = 0; peer < group_.size; ++peer) {
    if (peer != group_.rank) from_peers[peer] = &executor({peer, group_.rank});
  }
  return [this, tag, from_peers](const at::Tensor& on_host) {
    constexpr Seconds kLongestPause{0.005};
    const auto try_receive = [&](Channel& channel) { return receive(channel, on_host, tag, Blocking::kNo); };
    for (const Stopwatch watch; watch.seconds() < group_.timeout.count();) {
      for (const auto& [peer, from_peer] : from_peers) {
        if (from_peer->run_if_idle(try_receive)) return peer;
      }
      group_.abort.throw_if_raised();
      std::this_thread::sleep_for(std::min(Seconds{watch.seconds() / 8}, kLongestPause));
    }
    throw GroupError{text("no rank sent with tag ", tag, " in ", group_.timeout.count(),
                          " s. Read the others' logs first; if they are only slow, raise the group's timeout.")};
  };
}

void Executors::monitored_barrier(Seconds timeout) {
  try {
    group_.abort.throw_if_raised();
    require_all_arrived(group_, ++monitored_barriers_, timeout < Seconds{0} ? group_.timeout : timeout);
  } catch (const GroupError& error) {
    const std::string message = group_.format_error("lockstep:monitored_barrier", error.what());
    group_.abort.raise(message);
    C10_THROW_ERROR(DistBackendError, message);
  }
}

void Executors::abort() {
  if (std::unique_lock lock{mutex_}; gpu_) {
    lock.unlock();
    gpu_->wait_for_comparisons();
  }
  group_.abort.raise("lockstep: this process group has been aborted");
}

void Executors::close() {
  if (const std::scoped_lock lock{mutex_}; std::exchange(closed_, true)) return;
  if (gpu_) gpu_->close();
  for (auto& [route, executor] : hosts_) {
    if (route.to != group_.rank) executor.close();
  }
  group_.abort.raise(kDestroyed);
  for (auto& [route, executor] : hosts_) executor.close();
}

}  // namespace lockstep::backend
