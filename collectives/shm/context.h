#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "collectives/shm/layout.h"
#include "collectives/shm/segment.h"
#include "collectives/waiting.h"

namespace lockstep::shm {

// The ranks of one host: their shared regions, and how they wait for each other. Peers are given by local rank.
class ShmContext {
 public:
  struct Options {
    std::vector<int> ranks;  // The global ranks, by local rank.
    int local_rank = 0;
    Patience limits;
    Seconds spin{0};
  };

  ShmContext(Options options, std::vector<Segment> segments)
      : options_(std::move(options)), segments_(std::move(segments)) {}

  [[nodiscard]] int local_rank() const { return options_.local_rank; }
  [[nodiscard]] int size() const { return static_cast<int>(segments_.size()); }
  [[nodiscard]] int global_rank(int peer) const { return options_.ranks[peer]; }
  [[nodiscard]] int global_rank() const { return global_rank(local_rank()); }
  [[nodiscard]] const Patience& limits() const { return options_.limits; }
  [[nodiscard]] Seconds spin() const { return options_.spin; }
  [[nodiscard]] RankRegion& region(int peer) const { return *reinterpret_cast<RankRegion*>(segments_[peer].data()); }

  // The call's first barrier compares its signature with the peers'. confirm() runs a barrier if there has been none.
  void announce(const CallSignature& call);
  [[nodiscard]] bool is_confirmed() const { return confirmed_; }
  void confirm() {
    if (!confirmed_) barrier(0);
  }
  [[nodiscard]] bool is_awaited() const;

  // Throws CallsDiffer if a peer is in another call, or passes another signature for this step of it.
  void barrier(std::uint64_t signature) { run_barrier(signature, options_.spin); }

  // A later barrier of the same call. The peers are known to be close behind, so it spins for longer.
  void next_barrier(std::uint64_t signature) { run_barrier(signature, 4 * options_.spin); }

  [[nodiscard]] std::size_t next_barrier_parity() const { return (barriers_ + 1) % 2; }

  // Set once a wait has thrown. A peer may then still be reading this rank's buffers.
  [[nodiscard]] std::shared_ptr<const std::atomic<bool>> has_failed() const { return has_failed_; }

  enum class WokenBy : std::uint8_t { kThatPeer, kAnyPeer };

  // Returns once `ready()` is true, which must read with sequential consistency. An error names `peer`.
  template <class Ready>
  void await(int peer, WokenBy woken_by, Seconds spin, Ready ready) {
    if (ready()) return;
    const NoteFailure note{*has_failed_};
    Wait wait{options_.limits, spin};
    while (wait.spin()) {
      if (ready()) return;
    }
    std::atomic<std::uint32_t>& sleeps_on = region(local_rank()).sleeps_on;
    const std::uint32_t token = woken_by == WokenBy::kAnyPeer ? kAnyPeer : token_of(peer);
    for (bool gone = false;; gone = sleep(peer, token)) {
      sleeps_on.store(token);
      if (ready()) break;  // Tested before `gone`, since the peer may have done its part before it left.
      wait.check(global_rank(), global_rank(peer));
      if (gone) {
        throw PeerError{{PeerError::kLost, global_rank(), global_rank(peer), "it has left the host's shared memory"}};
      }
    }
    sleeps_on.store(0, std::memory_order_relaxed);
  }

  // Call after a sequentially consistent store that `peer` may be waiting for.
  void wake(int peer) const;

 private:
  struct NoteFailure {
    std::atomic<bool>& has_failed;
    int exceptions = std::uncaught_exceptions();

    ~NoteFailure() {
      if (std::uncaught_exceptions() > exceptions) has_failed = true;
    }
  };

  static constexpr std::uint32_t kAnyPeer = 1;
  static constexpr std::uint32_t token_of(int peer) { return peer + 2; }

  void run_barrier(std::uint64_t signature, Seconds spin);
  [[nodiscard]] bool sleep(int peer, std::uint32_t token) const;  // Returns whether that peer is gone.

  Options options_;
  std::vector<Segment> segments_;
  std::uint64_t barriers_ = 0;
  std::uint64_t call_digest_ = 0;
  bool confirmed_ = true;
  std::shared_ptr<std::atomic<bool>> has_failed_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace lockstep::shm
