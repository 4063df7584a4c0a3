#pragma once

#include <cstdint>

namespace lockstep {

// One use of one sample. All its augmentation comes from `seed`, which differs each epoch.
struct Sample {
  std::int64_t index = 0;
  std::uint64_t seed = 0;
};

// Keeps the streams that derive from a run's seed apart. The values are part of what makes a run repeatable.
enum class SeedUse : std::uint8_t { kOrder = 1, kAugmentation = 2, kMicroBatch = 3, kSplit = 4, kWeights = 5 };

}  // namespace lockstep
