#include "collectives/shm/context.h"

#include <linux/futex.h>
#include <sys/syscall.h>

namespace lockstep::shm {

void ShmContext::announce(const CallSignature& call) {
  region(local_rank()).call = call;
  call_digest_ = call.digest();
  confirmed_ = false;
}

bool ShmContext::is_awaited() const {
  for (int peer = 0; peer < size(); ++peer) {
    if (region(peer).barriers.load() > barriers_) return true;
  }
  return false;
}

void ShmContext::run_barrier(std::uint64_t signature, Seconds spin) {
  signature ^= call_digest_;
  const std::uint64_t number = ++barriers_;
  region(local_rank()).signatures[number % 2] = signature;
  region(local_rank()).barriers.store(number);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != local_rank()) wake(peer);
  }
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == local_rank()) continue;
    const RankRegion& theirs = region(peer);
    await(peer, WokenBy::kThatPeer, spin, [&] { return theirs.barriers.load() >= number; });
    if (theirs.signatures[number % 2] != signature) {
      throw CallsDiffer{global_rank(), region(local_rank()).call, global_rank(peer), theirs.call};
    }
  }
  confirmed_ = true;
}

// Uses a raw futex, since std::atomic's wait and notify have no timeout and work only within one process.
void ShmContext::wake(int peer) const {
  std::atomic<std::uint32_t>& sleeps_on = region(peer).sleeps_on;
  const std::uint32_t token = sleeps_on.load();
  if (token != kAnyPeer && token != token_of(local_rank())) return;
  sleeps_on.store(0);
  ::syscall(SYS_futex, &sleeps_on, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

bool ShmContext::sleep(int peer, std::uint32_t token) const {
  constexpr timespec kLongest{.tv_nsec = static_cast<long>(Wait::kLongestSleep.count() * 1e9)};
  const bool woken =
      ::syscall(SYS_futex, &region(local_rank()).sleeps_on, FUTEX_WAIT, token, &kLongest, nullptr, 0) == 0;
  return !woken && errno != EAGAIN && segments_[peer].owner_is_gone();
}

}  // namespace lockstep::shm
