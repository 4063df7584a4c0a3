// What a worker learns from its coordinator, as plain structs that need no protobuf.
#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"

namespace lockstep {

struct GroupId {
  std::uint64_t job = 0;
  std::uint64_t generation = 0;
};

struct Admission {
  int slot = 0;            // A number that no other worker of this host holds.
  int neighbours = 1;      // Workers on this host, this one included.
  std::string job_config;  // The configuration that the members have agreed on. Empty until they have.
};

// What became of a worker when its group ended.
struct GroupChange {
  enum class Kind : std::uint8_t {
    kRegrouped,  // It is in a new group.
    kDismissed,  // The job went on without it. It may enter again, but must drop its state.
    kConcluded,  // Other ranks have left with `status`, so the job's end was agreed and is on disk.
    kStranded,   // The job cannot go on, and this worker may save it.
    kEvicted,    // The job cannot go on, and this worker is blamed or was never in it.
  };

  Kind kind = Kind::kStranded;
  std::string explanation;
  ExitStatus status = kExitStopped;
};

}  // namespace lockstep
