// Finds the bottleneck of a window of steps. It uses only figures that all ranks hold, so all reach the same result.
#pragma once

#include <string_view>

#include "worker/status/snapshots.h"

namespace lockstep::status {

enum class Cause : std::uint8_t {
  kCompute,
  kLaunch,  // The GPU waits for its kernels to be queued.
  kInput,
  kCommunication,
  kSlowRank,        // The other ranks wait for one slow rank.
  kRebalancedRank,  // A slow rank has been given less work, so the others no longer wait for it.
  kIdleRanks,       // Some ranks have no micro-batch.
  kUnevenSteps,     // Ranks wait, but not always for the same one.
};

struct Diagnosis {
  Cause cause = Cause::kCompute;
  double share = 0;  // The fraction of a step that this cause takes.
  std::optional<int> rank;
  Phase slow_in = Phase::kForward;  // Where that rank loses its time. kForward includes backward.

  [[nodiscard]] std::string_view bound() const;  // The value of Verdict::bound.
};

Diagnosis diagnose(const Window& window);

// The rank that works at well under the others' speed, and the share of the job's throughput that this costs.
std::optional<Diagnosis> find_rebalanced_rank(const Window& window);

}  // namespace lockstep::status
