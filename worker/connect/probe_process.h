#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/file_descriptor.h"
#include "worker/launch/launcher.h"

namespace lockstep {

// Names the `lockstep` program, for an installation in which it is not found.
inline constexpr const char* kProgramVariable = "LOCKSTEP_PROGRAM";

// The path of the `lockstep` that was built or installed with this code, whether the code is in a program, a library or
// Python's module. If there is none, returns the bare name, for a search of PATH.
std::string find_lockstep_program(const Environment& environment);

// A `lockstep probe` process, which sleeps until it gets its request, and never outlives this object or this process.
class ProbeProcess {
 public:
  explicit ProbeProcess(const Environment& environment);
  ProbeProcess(const ProbeProcess&) = delete;
  ProbeProcess& operator=(const ProbeProcess&) = delete;
  ~ProbeProcess() { end(); }

  [[nodiscard]] const std::string& program() const { return program_; }
  [[nodiscard]] const std::optional<std::string>& why_not_started() const { return why_not_started_; }
  [[nodiscard]] int socket() const { return socket_.get(); }

  std::string end();  // Kills it if need be, and tells how it ended: "was killed by signal 7 (Bus error)".

 private:
  std::string program_;
  std::optional<std::string> why_not_started_;
  FileDescriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace lockstep
