// Cuts a step's samples into micro-batches and deals them to ranks. Pure, so all ranks agree without talking.
#pragma once

#include <limits>
#include <vector>

#include "worker/plan/sample.h"

namespace lockstep {

struct CostedSample {
  Sample sample;
  double cost = 1;
};

struct MicroBatch {
  std::vector<Sample> samples;  // The costliest first.
  std::int64_t first = 0;       // The position of its first sample in the step.
  double cost = 0;              // As if each sample were padded to the costliest.
  int rank = 0;

  [[nodiscard]] std::int64_t size() const { return std::ssize(samples); }
};

struct Capacity {
  double speed = 1;
  double cost_limit = std::numeric_limits<double>::infinity();  // Of one micro-batch.
};

struct CutRule {
  std::int64_t fixed_size = 0;  // Zero gives each rank one share, cut further only to fit its cost limit.
  std::int64_t least = 1;       // A smaller tail joins its neighbour.
  std::vector<Capacity> ranks;
};

// Samples of like cost share a micro-batch. With a fixed size, only `rank` depends on the ranks.
std::vector<MicroBatch> cut_and_deal(std::vector<CostedSample> samples, const CutRule& rule);

}  // namespace lockstep
