#pragma once

#include <cstdint>

namespace lockstep {

// One use of one sample. All its augmentation comes from `seed`, which differs each epoch.
struct Sample {
  std::int64_t index = 0;
  std::uint64_t seed = 0;
};

// Separates the random streams that derive from a run's seed. Changing a value would change the results of every run.
enum class SeedUse : std::uint8_t {
  kOrder = 1,
  kAugmentation = 2,
  kMicroBatch = 3,
  kSplit = 4,
  kWeights = 5,
  kDraw = 6,
  kRows = 7
};

}  // namespace lockstep
