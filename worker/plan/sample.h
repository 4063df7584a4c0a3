#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// One use of one sample. All its augmentation comes from `seed`, which differs each epoch.
struct Sample {
  std::int64_t index = 0;
  std::uint64_t seed = 0;
};

// How data is stored, if a sample is cheap to load only along with its neighbours.
struct Blocks {
  std::span<const std::int64_t> ends;  // The index after each block's last sample.
  // The running total of the blocks' weights, in place of the samples' own. A block's samples share its weight equally.
  std::span<const double> cumulative_weights;
};

// Separates the random streams that derive from a run's seed. Changing a value would change the results of every run.
enum class SeedUse : std::uint8_t {
  kOrder = 1,
  kAugmentation = 2,
  kMicroBatch = 3,
  kSplit = 4,
  kWeights = 5,
  kDraw = 6,
  kRows = 7,
  kBlocks = 8,
  kRounding = 9
};

}  // namespace lockstep
