// What each rank tells the others as a group connects. All draw the same conclusions from it.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "worker/connect/library_settings.h"

namespace lockstep {

// What a process has learned in its earlier groups.
struct History {
  std::optional<NcclMode> bound_to;  // Once the process has used NCCL.
  std::set<std::string> failed;      // The names of ways that were fallen back from.
  std::string way;                   // The one that passed.
  std::string proof;                 // Equal on the ranks that passed together.
};

struct Hello {
  std::string host;
  std::string network;  // Its network_identity().
  std::string nonce;
  bool wants_test = true;
  NcclMode asked_for = NcclMode::kWhole;
  std::uint64_t free_in_dev_shm = 0;
  History history;

  [[nodiscard]] std::string encode() const;
  static Hello decode(const std::string& encoded);  // Throws GroupError.
};

}  // namespace lockstep
