// The all-reduce that closes a step, and for dense floats the host's only wait for its device. Each value has a slot
// that only one rank fills, so an integer sum delivers its exact bits. Totals are then taken in micro-batch order,
// whichever rank did the work. The first slots are filled on the device.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "collectives/host_values.h"
#include "worker/plan/speed_gauge.h"
#include "worker/trainer/phases.h"

namespace lockstep {

enum class VoteFlag : std::uint8_t {
  kStop,            // Save and stop after this step.
  kFailed,          // An exception that a redo cannot fix.
  kOutOfMemory,     // Redo with a smaller micro-batch than the blamed one.
  kRetry,           // Redo with the same plan: this rank has found another way to save memory.
  kLateGradient,    // A gradient came after its bucket was sent.
  kBadSample,       // Redo without the samples that this rank could not load.
  kThawed,          // Redo with room for the gradient of a parameter that was frozen until now.
  kWroteWeights,    // Forward changed a weight.
  kHookSawGuess,    // A hook saw the gradient of a loss whose total weight was only a guess.
  kParameterHooks,  // Parameters have hooks, which must still run on the reduced gradients.
  kLossParts,       // The loss has named parts, which must still be gathered.
};

class Vote {
 public:
  // Sharded tables count as parameters, after the dense ones. Only their owners know their part of the gradient's norm.
  void open(int rank, int ranks, std::size_t micro_batches, std::size_t parameters, std::size_t sharded_tables) {
    rank_ = rank;
    ranks_ = ranks;
    micro_batches_ = micro_batches;
    first_bin_ = of(ranks, kFlags) + parameters + sharded_tables;
    slots_.assign(first_bin_ + (sharded_tables > 0 ? SquareSum{}.bins.size() : 0), 0);
  }

  // Losses and weights are doubles. Faults are FixedPointFault bits.
  [[nodiscard]] static std::size_t loss_slot(std::size_t micro_batch) { return 2 * micro_batch; }
  [[nodiscard]] static std::size_t weight_slot(std::size_t micro_batch) { return (2 * micro_batch) + 1; }
  [[nodiscard]] std::size_t faults_slot(int rank) const { return loss_slot(micro_batches_) + rank; }
  [[nodiscard]] std::size_t slots_on_device() const { return faults_slot(ranks_); }

  void raise(VoteFlag flag) { slots_[of(rank_, kFlags)] |= bit(flag); }
  void blame(std::size_t micro_batch) { slots_[of(rank_, kBlamed)] = static_cast<std::int64_t>(micro_batch); }
  void set_effort(Effort effort) {
    set(of(rank_, kCost), effort.cost);
    set(of(rank_, kSeconds), effort.seconds);
  }
  void set_lap(Lap lap) {
    set(of(rank_, kLap), lap.all);
    set(of(rank_, kBusy), lap.busy);
  }
  void set_weight(std::size_t micro_batch, double weight) { set(weight_slot(micro_batch), weight); }
  void touch(std::size_t parameter) { slots_[of(ranks_, kFlags) + parameter] = 1; }

  void set_squares(const SquareSum& own) { std::ranges::copy(own.bins, &slots_[first_bin_]); }

  void cast(HostValues& host, const std::int64_t* on_device) { host.begin_sum(slots_, {on_device, slots_on_device()}); }
  void await(HostValues& host) { host.end_sum(slots_); }

  [[nodiscard]] bool raised_by(int rank, VoteFlag flag) const { return (slots_[of(rank, kFlags)] & bit(flag)) != 0; }
  [[nodiscard]] bool raised(VoteFlag flag) const {
    return any_rank([&](int rank) { return raised_by(rank, flag); });
  }
  [[nodiscard]] bool has_fault(FixedPointFault fault) const {
    return any_rank([&](int rank) { return (slots_[faults_slot(rank)] & fault) != 0; });
  }
  [[nodiscard]] std::size_t blamed_by(int rank) const { return static_cast<std::size_t>(slots_[of(rank, kBlamed)]); }
  [[nodiscard]] Effort effort_of(int rank) const { return {get(of(rank, kCost)), get(of(rank, kSeconds))}; }
  [[nodiscard]] Lap longest_lap() const {
    Lap longest;
    for (int rank = 0; rank < ranks_; ++rank) {
      longest = {std::max(longest.all, get(of(rank, kLap))), std::max(longest.busy, get(of(rank, kBusy)))};
    }
    return longest;
  }
  [[nodiscard]] double loss_of(std::size_t micro_batch) const { return get(loss_slot(micro_batch)); }
  [[nodiscard]] double weight_of(std::size_t micro_batch) const { return get(weight_slot(micro_batch)); }
  [[nodiscard]] double loss() const { return total_of(loss_slot); }
  [[nodiscard]] double weight() const { return total_of(weight_slot); }
  [[nodiscard]] bool touched(std::size_t parameter) const { return slots_[of(ranks_, kFlags) + parameter] != 0; }

  void add_squares_to(SquareSum& sum) const {
    for (std::size_t at = first_bin_; at < slots_.size(); ++at) sum.bins[at - first_bin_] += slots_[at];
  }

 private:
  enum Field : std::uint8_t { kFlags, kBlamed, kCost, kSeconds, kLap, kBusy, kPerRank };

  static std::int64_t bit(VoteFlag flag) { return std::int64_t{1} << static_cast<unsigned>(flag); }
  [[nodiscard]] std::size_t of(int rank, Field field) const {
    return slots_on_device() + (static_cast<std::size_t>(rank) * kPerRank) + field;
  }
  void set(std::size_t slot, double value) { slots_[slot] = std::bit_cast<std::int64_t>(value); }
  [[nodiscard]] double get(std::size_t slot) const { return std::bit_cast<double>(slots_[slot]); }

  [[nodiscard]] double total_of(std::size_t (*slot)(std::size_t)) const {
    double total = 0;
    for (std::size_t at = 0; at < micro_batches_; ++at) total += get(slot(at));
    return total;
  }

  template <class Test>
  [[nodiscard]] bool any_rank(const Test& holds) const {
    for (int rank = 0; rank < ranks_; ++rank) {
      if (holds(rank)) return true;
    }
    return false;
  }

  int rank_ = 0;
  int ranks_ = 0;
  std::size_t micro_batches_ = 0;
  std::size_t first_bin_ = 0;
  std::vector<std::int64_t> slots_;
};

}  // namespace lockstep
