// The arithmetic of the ring all-reduce, without any I/O.
//
// The data is cut into laps, a lap into a chunk for each rank, and a chunk into kDepth pieces. A lap's first n-1 steps
// are a reduce-scatter, and its last n-1 an all-gather. What arrives in one message leaves kDepth messages later, so
// the link stays busy while a piece is summed, and the piece is still in the cache.
#pragma once

#include "collectives/extent.h"

namespace lockstep {

struct RingMessage {
  Extent give;        // Goes to the next rank.
  Extent take;        // Comes from the previous rank.
  bool adds = false;  // Whether the received piece is added, rather than stored.
};

class RingPlan {
 public:
  static constexpr std::size_t kDepth = 4;

  // For at least two ranks. No piece is longer than `piece_limit`, a multiple of 32.
  constexpr RingPlan(std::size_t position, std::size_t ranks, std::size_t count, std::size_t piece_limit)
      : position_(position), ranks_(ranks), count_(count), piece_limit_(piece_limit) {}

  [[nodiscard]] constexpr std::size_t messages() const { return laps() * steps() * kDepth; }

  [[nodiscard]] constexpr RingMessage operator[](std::size_t index) const {
    const std::size_t step = index / kDepth % steps();
    const Extent lap = Extent{0, count_}.part(index / kDepth / steps(), laps());
    const auto piece = [&](std::size_t behind) {
      // A short chunk leaves its last pieces empty, and so takes fewer transfers.
      const Extent chunk = lap.part((position_ + 2 * ranks_ - behind) % ranks_, ranks_);
      return chunk.window(index % kDepth * piece_limit_, piece_limit_);
    };
    return {.give = piece(step), .take = piece(step + 1), .adds = step + 1 < ranks_};
  }

 private:
  [[nodiscard]] constexpr std::size_t steps() const { return 2 * (ranks_ - 1); }
  [[nodiscard]] constexpr std::size_t laps() const {
    const std::size_t lap_limit = ranks_ * kDepth * piece_limit_;
    return (count_ + lap_limit - 1) / lap_limit;
  }

  std::size_t position_;
  std::size_t ranks_;
  std::size_t count_;
  std::size_t piece_limit_;
};

}  // namespace lockstep
