// What a rank saw go wrong in the start-up test, and whom the ranks' accounts together blame.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace lockstep {

struct Fault {
  enum Kind : std::uint8_t { kNone, kStalled, kWrongData, kFailed };

  Kind kind = kNone;
  int stage = 0;  // Counts the test's calls, alike on all ranks. Zero is the connecting.
  int peer = -1;  // In a transfer between two.
  std::string call = "connecting";
  std::string detail;

  [[nodiscard]] std::string encode() const;
  static Fault decode(const std::string& encoded);  // Throws GroupError.
};

// "the transfer between rank 1 (node-a) and rank 3 (node-b) stalled". None if no rank has a fault. Both are by rank.
std::optional<std::string> blame(std::span<const Fault> faults, std::span<const std::string> hosts);

}  // namespace lockstep
