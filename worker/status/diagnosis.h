// What bounds a window's steps. Plain arithmetic on figures that all ranks hold, so they all reach the same one.
#pragma once

#include <string_view>

#include "worker/status/snapshots.h"

namespace lockstep::status {

enum class Cause : std::uint8_t {
  kCompute,
  kLaunch,  // A card that waits for its kernels to be queued.
  kInput,
  kCommunication,
  kSlowRank,     // The others wait for it.
  kSparedRank,   // It has been given less work, so they do not.
  kIdleRanks,    // Some have no micro-batch.
  kUnevenSteps,  // Ranks wait, but not always for the same one.
};

struct Diagnosis {
  Cause cause = Cause::kCompute;
  double share = 0;  // Of a step.
  std::optional<int> rank;
  Phase slow_in = Phase::kForward;  // Where that rank loses its time. Forward stands for backward too.

  [[nodiscard]] std::string_view bound() const;
};

Diagnosis diagnose(const Window& window);

// The rank that works at well under the others' speed, and the share of the job's throughput that this costs.
std::optional<Diagnosis> find_spared_rank(const Window& window);

}  // namespace lockstep::status
