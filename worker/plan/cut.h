// Splits a step's samples into micro-batches and assigns them to ranks. Pure, so all ranks agree without communicating.
#pragma once

#include <limits>
#include <vector>

#include "worker/plan/partitions.h"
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
  double cost_limit = std::numeric_limits<double>::infinity();  // For one micro-batch.
};

struct CutRule {
  std::int64_t fixed_size = 0;  // Zero gives each rank one micro-batch, split further only to fit its cost limit.
  std::int64_t least = 1;       // The minimum size. A smaller remainder joins the micro-batch before it.
  std::vector<Capacity> ranks;
  Partitions partitions;
  bool keeps_partitions_whole =
      false;  // If there is one for each rank. Two ranks that share a stream both read it all.

  [[nodiscard]] CutRule with_speeds(const std::vector<double>& speeds) const;
};

// Samples of similar cost share a micro-batch. With a fixed size, the ranks affect only MicroBatch::rank.
std::vector<MicroBatch> cut_and_deal(std::vector<CostedSample> samples, const CutRule& rule);

// The same for partitioned data. Each rank has a fixed run of the slots, and costs are sorted only within those.
std::vector<MicroBatch> cut_partitions(std::vector<std::vector<CostedSample>> by_partition, const CutRule& rule);
int rank_of_slot(std::int64_t partition, std::int64_t slot, const CutRule& rule);

}  // namespace lockstep
