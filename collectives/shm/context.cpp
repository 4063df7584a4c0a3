#include "collectives/shm/context.h"

#include <linux/futex.h>
#include <sys/syscall.h>

namespace lockstep::shm {

void ShmContext::announce(const CallSignature& call) {
  desk(place()).call = call;
  call_digest_ = call.digest();
  confirmed_ = false;
}

bool ShmContext::is_awaited() const {
  for (int peer = 0; peer < size(); ++peer) {
    if (desk(peer).barriers.load() > barriers_) return true;
  }
  return false;
}

void ShmContext::meet(std::uint64_t signature, Seconds spin) {
  signature ^= call_digest_;
  const std::uint64_t number = ++barriers_;
  desk(place()).signatures[number % 2] = signature;
  desk(place()).barriers.store(number);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != place()) wake(peer);
  }
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == place()) continue;
    const Desk& theirs = desk(peer);
    await(peer, WokenBy::kThatPeer, spin, [&] { return theirs.barriers.load() >= number; });
    if (theirs.signatures[number % 2] != signature) {
      throw CallsDiffer{rank_at(place()), desk(place()).call, rank_at(peer), theirs.call};
    }
  }
  confirmed_ = true;
}

// std::atomic's own wait and notify have no timeout, and reach only threads of one process.
void ShmContext::wake(int peer) const {
  std::atomic<std::uint32_t>& sleeps_on = desk(peer).sleeps_on;
  const std::uint32_t token = sleeps_on.load();
  if (token != kAnyPeer && token != token_of(place())) return;
  sleeps_on.store(0);
  ::syscall(SYS_futex, &sleeps_on, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

bool ShmContext::sleep(int peer, std::uint32_t token) const {
  constexpr timespec kLongest{.tv_nsec = static_cast<long>(Wait::kLongestSleep.count() * 1e9)};
  const bool woken = ::syscall(SYS_futex, &desk(place()).sleeps_on, FUTEX_WAIT, token, &kLongest, nullptr, 0) == 0;
  return !woken && errno != EAGAIN && desks_[peer].owner_is_gone();
}

}  // namespace lockstep::shm
