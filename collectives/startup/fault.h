// What a rank saw go wrong in the start-up test, and the cause that all ranks' reports point to.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace lockstep {

struct Fault {
  enum Kind : std::uint8_t { kNone, kStalled, kWrongData, kFailed };

  Kind kind = kNone;
  int stage = 0;  // Numbers the test's calls, the same on all ranks. Zero is connecting.
  int peer = -1;  // Set only for a point-to-point transfer.
  std::string call = "connecting";
  std::string detail;

  [[nodiscard]] std::string encode() const;
  static Fault decode(const std::string& encoded);  // Throws GroupError.
};

// Describes the likely cause, as in "the transfer between rank 1 (node-a) and rank 3 (node-b) stalled", if any rank has
// a fault. Both lists are by rank.
std::optional<std::string> blame(std::span<const Fault> faults, std::span<const std::string> hosts);

}  // namespace lockstep
