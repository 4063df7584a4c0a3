#include "python/src/backend/lanes.h"

#include "base/text.h"
#include "python/src/backend/roll_call.h"
#include "python/src/backend/transfers.h"

namespace lockstep::backend {
namespace {

constexpr const char* kDestroyed = "lockstep: this process group has been destroyed";

}  // namespace

Lane& Lanes::lane(Route route) {
  const std::scoped_lock lock{mutex_};
  TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
  return lanes_.try_emplace(route, group_, route).first->second;
}

WorkPtr Lanes::submit_collective(c10::Device device, Operation operation) {
  if (device.is_cpu()) return submit({}, std::move(operation));
  {
    const std::scoped_lock lock{mutex_};
    TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
    if (!card_) card_.emplace(group_, device);
  }
  TORCH_CHECK_VALUE(card_->device() == device, operation.title, ": this rank has used ", card_->device(),
                    " and now brings a tensor on ", device, ". Run one process for each GPU.");
  return card_->submit(std::move(operation));
}

std::function<int(const at::Tensor&)> Lanes::receiver_from_any(int tag) {
  std::map<int, Lane*> from_peers;
  for (int peer = 0; peer < group_.size; ++peer) {
    if (peer != group_.rank) from_peers[peer] = &lane({peer, group_.rank});
  }
  return [this, tag, from_peers](const at::Tensor& on_host) {
    constexpr Seconds kLongestPause{0.005};
    const auto look = [&](Channel& channel) { return receive_if_sent(channel, on_host, tag); };
    for (const Stopwatch watch; watch.seconds() < group_.timeout.count();) {
      for (const auto& [peer, from_peer] : from_peers) {
        if (from_peer->glance(look)) return peer;
      }
      group_.abort.throw_if_raised();
      std::this_thread::sleep_for(std::min(Seconds{watch.seconds() / 8}, kLongestPause));
    }
    throw GroupError{text("no rank sent with tag ", tag, " in ", group_.timeout.count(),
                          " s. Read the others' logs first; if they are only slow, raise the group's timeout.")};
  };
}

void Lanes::monitored_barrier(Seconds timeout) {
  try {
    group_.abort.throw_if_raised();
    require_everyone(group_, ++monitored_barriers_, timeout < Seconds{0} ? group_.timeout : timeout);
  } catch (const GroupError& error) {
    const std::string message = group_.blame("lockstep:monitored_barrier", error.what());
    group_.abort.raise(message);
    C10_THROW_ERROR(DistBackendError, message);
  }
}

void Lanes::abort() {
  if (std::unique_lock lock{mutex_}; card_) {
    lock.unlock();
    card_->settle();
  }
  group_.abort.raise("lockstep: this process group has been aborted");
}

void Lanes::close() {
  if (const std::scoped_lock lock{mutex_}; std::exchange(closed_, true)) return;
  if (card_) card_->close();
  for (auto& [route, lane] : lanes_) {
    if (route.to != group_.rank) lane.close();
  }
  group_.abort.raise(kDestroyed);
  for (auto& [route, lane] : lanes_) lane.close();
}

}  // namespace lockstep::backend
