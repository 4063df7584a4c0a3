// The one exchange that closes a step. Each figure has a slot that a single rank fills, so summing the slots is exact,
// and totals are then taken in micro-batch order whoever did the work.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "collectives/host_values.h"
#include "worker/trainer/phases.h"

namespace lockstep {

enum class Motion : std::uint8_t {
  kStop,          // Please save and stop.
  kFailed,        // An exception that a redo cannot mend.
  kOutOfMemory,   // Redo with a smaller micro-batch than the blamed one.
  kRedo,          // Redo as it is: this rank has found another way to save memory.
  kLateGradient,  // A gradient came after its bucket had left.
  kOverflow,      // Of exact mode's fixed point.
  kNotFinite,
  kBadSample,  // Redo without the samples that this rank could not load.
};

class Vote {
 public:
  void open(int rank, int ranks, std::size_t micro_batches, std::size_t parameters) {
    rank_ = rank;
    ranks_ = ranks;
    losses_at_ = kPerRank * static_cast<std::size_t>(ranks);
    touches_at_ = losses_at_ + (2 * micro_batches);
    slots_.assign(touches_at_ + parameters, 0.0);
  }

  void raise(Motion motion) { slots_[of(rank_, kMotions)] = motions_of(rank_) | bit(motion); }
  void blame(std::size_t micro_batch) { slots_[of(rank_, kBlamed)] = static_cast<double>(micro_batch); }
  void set_seconds(double seconds) { slots_[of(rank_, kSeconds)] = seconds; }
  void set_lap(Lap lap) {
    slots_[of(rank_, kLap)] = lap.all;
    slots_[of(rank_, kBusy)] = lap.busy;
  }
  void set_loss(std::size_t micro_batch, double sum) { slots_[losses_at_ + (2 * micro_batch)] = sum; }
  void set_weight(std::size_t micro_batch, double weight) { slots_[losses_at_ + (2 * micro_batch) + 1] = weight; }
  void touch(std::size_t parameter) { slots_[touches_at_ + parameter] = 1; }

  void close(HostValues& host) { host.sum(slots_); }

  [[nodiscard]] bool raised_by(int rank, Motion motion) const { return (motions_of(rank) & bit(motion)) != 0; }
  [[nodiscard]] bool raised(Motion motion) const {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (raised_by(rank, motion)) return true;
    }
    return false;
  }
  [[nodiscard]] std::size_t blamed_by(int rank) const { return static_cast<std::size_t>(slots_[of(rank, kBlamed)]); }
  [[nodiscard]] double seconds_of(int rank) const { return slots_[of(rank, kSeconds)]; }
  [[nodiscard]] Lap longest_lap() const {
    Lap longest;
    for (int rank = 0; rank < ranks_; ++rank) {
      longest = {std::max(longest.all, slots_[of(rank, kLap)]), std::max(longest.busy, slots_[of(rank, kBusy)])};
    }
    return longest;
  }
  [[nodiscard]] double loss_of(std::size_t micro_batch) const { return slots_[losses_at_ + (2 * micro_batch)]; }
  [[nodiscard]] double loss() const { return total_from(losses_at_); }
  [[nodiscard]] double weight() const { return total_from(losses_at_ + 1); }
  [[nodiscard]] bool touched(std::size_t parameter) const { return slots_[touches_at_ + parameter] != 0; }

 private:
  enum Field : std::uint8_t { kMotions, kBlamed, kSeconds, kLap, kBusy, kPerRank };

  static unsigned bit(Motion motion) { return 1U << static_cast<unsigned>(motion); }
  static std::size_t of(int rank, Field field) { return (static_cast<std::size_t>(rank) * kPerRank) + field; }
  [[nodiscard]] unsigned motions_of(int rank) const { return static_cast<unsigned>(slots_[of(rank, kMotions)]); }
  [[nodiscard]] double total_from(std::size_t first) const {
    double total = 0;
    for (std::size_t at = first; at < touches_at_; at += 2) total += slots_[at];
    return total;
  }

  int rank_ = 0;
  int ranks_ = 0;
  std::size_t losses_at_ = 0;
  std::size_t touches_at_ = 0;
  std::vector<double> slots_;
};

}  // namespace lockstep
