#pragma once

#include <vector>

#include "collectives/shm/layout.h"
#include "collectives/shm/segment.h"
#include "collectives/waiting.h"

namespace lockstep::shm {

// The ranks of one host: their desks, and how they wait for each other. A rank's place is its index among them.
class ShmContext {
 public:
  struct Options {
    std::vector<int> ranks;  // By place.
    int place = 0;
    Patience patience;
    Seconds spin{0};
  };

  ShmContext(Options options, std::vector<Segment> desks) : options_(std::move(options)), desks_(std::move(desks)) {}

  [[nodiscard]] int place() const { return options_.place; }
  [[nodiscard]] int size() const { return static_cast<int>(desks_.size()); }
  [[nodiscard]] int rank_at(int place) const { return options_.ranks[place]; }
  [[nodiscard]] const Patience& patience() const { return options_.patience; }
  [[nodiscard]] Seconds spin() const { return options_.spin; }
  [[nodiscard]] Desk& desk(int place) const { return *reinterpret_cast<Desk*>(desks_[place].data()); }

  // The call's first barrier compares it with the peers'. confirm() makes one, unless there has been one.
  void announce(const CallSignature& call);
  [[nodiscard]] bool is_confirmed() const { return confirmed_; }
  void confirm() {
    if (!confirmed_) barrier(0);
  }
  [[nodiscard]] bool is_awaited() const;

  // Throws CallsDiffer if a peer is in another call, or brings another signature for this step of it.
  void barrier(std::uint64_t signature) { meet(signature, options_.spin); }

  // A further barrier of the same call. The peers are known to be on their way, so it spins for longer.
  void rejoin(std::uint64_t signature) { meet(signature, 4 * options_.spin); }

  [[nodiscard]] std::size_t next_barrier_parity() const { return (barriers_ + 1) % 2; }

  enum class WokenBy : std::uint8_t { kThatPeer, kAnyPeer };

  // Returns once `ready()` does, which must read with sequential consistency. A failure is put down to `peer`.
  template <class Ready>
  void await(int peer, WokenBy woken_by, Seconds spin, Ready ready) {
    if (ready()) return;
    Wait wait{options_.patience, spin};
    while (wait.spin()) {
      if (ready()) return;
    }
    std::atomic<std::uint32_t>& sleeps_on = desk(place()).sleeps_on;
    const std::uint32_t token = woken_by == WokenBy::kAnyPeer ? kAnyPeer : token_of(peer);
    for (bool gone = false;; gone = sleep(peer, token)) {
      sleeps_on.store(token);
      if (ready()) break;  // Even if the peer is gone: it may have done its part first.
      wait.check(rank_at(place()), rank_at(peer));
      if (gone) throw lost_peer(rank_at(place()), rank_at(peer), "it has left the host's shared memory");
    }
    sleeps_on.store(0, std::memory_order_relaxed);
  }

  // Call after a sequentially consistent store that `peer` may be waiting for.
  void wake(int peer) const;

 private:
  static constexpr std::uint32_t kAnyPeer = 1;
  static constexpr std::uint32_t token_of(int place) { return place + 2; }

  void meet(std::uint64_t signature, Seconds spin);
  [[nodiscard]] bool sleep(int peer, std::uint32_t token) const;  // Returns whether that peer is gone.

  Options options_;
  std::vector<Segment> desks_;
  std::uint64_t barriers_ = 0;
  std::uint64_t call_digest_ = 0;
  bool confirmed_ = true;
};

}  // namespace lockstep::shm
