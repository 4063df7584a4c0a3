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

// Splits one of a job's messages: its first sentence says what happened, and the rest says what to do.
Finding from_message(std::string topic, Level level, const std::string& message);

std::string encode(const Findings& findings);

// Lists each distinct finding once, grouped by topic. Versions that differ between ranks become a problem.
Findings merge(std::span<const std::string> encoded_by_rank);

}  // namespace lockstep::doctor
