// The kinds of failure that a caller treats differently, and the exit status of each.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace lockstep {

enum ExitStatus : std::uint8_t {
  kExitFinished = 0,
  kExitFailed = 1,
  kExitBadInput = 2,  // A retry is useless.
  kExitStopped = 75,  // The state is saved: run the same command again.
};

// The job or its input is wrong. The message says what, where, and what to do.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// This worker cannot go on, for a reason that another would not meet. The others treat it as lost.
class WorkerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A peer was lost, a wait passed its deadline, or the group was aborted. The group is unusable afterwards.
class GroupError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace lockstep
