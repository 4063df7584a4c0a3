#pragma once

#include <atomic>
#include <string>

#include "base/clock.h"

namespace lockstep {

inline constexpr const char* kProgressFileVariable = "LOCKSTEP_PROGRESS_FILE";

// A file whose age tells a supervisor, such as a pod's probe, how long ago this worker last made progress. The other
// ranks can go on without a frozen or deadlocked worker, but only its supervisor can replace it.
class LivenessFile {
 public:
  explicit LivenessFile(std::string path);  // Empty for none. Throws InputError if its folder cannot be written.
  ~LivenessFile();  // Removes the file, so that what a script does after training is not taken for a hang.

  void touch();  // Creates or touches the file, at most once a second.

 private:
  std::string path_;
  std::atomic<Clock::time_point> due_{};
};

}  // namespace lockstep
