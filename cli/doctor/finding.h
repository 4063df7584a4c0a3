#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lockstep::doctor {

enum class Level : std::uint8_t {
  kFine,
  kWarning,  // A job runs, but may be slow.
  kProblem,  // A job would fail.
};

struct Finding {
  std::string topic;
  std::string what;
  Level level = Level::kFine;
  std::string fix;         // Empty only if all is fine.
  std::vector<int> ranks;  // Those that found it. Empty if all did.
};

using Findings = std::vector<Finding>;

// One of a job's own messages, whose first sentence says what happened and whose rest says what to do.
Finding from_message(std::string topic, Level level, const std::string& message);

std::string encode(const Findings& findings);

// Each distinct finding once, with a topic's together, and a problem if the ranks' versions differ.
Findings merge(std::span<const std::string> encoded_by_rank);

}  // namespace lockstep::doctor
