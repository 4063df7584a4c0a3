#pragma once

#include <string>

#include "base/file_descriptor.h"

namespace lockstep::status {

// NCCL tells which network it chose only in its log. Construct this before the first call to NCCL, to send that log to
// a file in memory. It does nothing if the user has set one of the NCCL_DEBUG variables.
class NcclLog {
 public:
  NcclLog();
  ~NcclLog();

  [[nodiscard]] std::string contents() const;
  [[nodiscard]] std::string network() const;  // "Socket", "IB" or a plug-in's name. Empty if unknown.

 private:
  FileDescriptor file_;
};

}  // namespace lockstep::status
