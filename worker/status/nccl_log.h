#pragma once

#include <string>

#include "base/file_descriptor.h"

namespace lockstep::status {

// NCCL has no call that tells which network it chose, but its log does. Made before NCCL's first call, this points the
// log at a file in memory. If the user has set NCCL_DEBUG or NCCL_DEBUG_FILE, their log stays as it is.
class NcclLog {
 public:
  NcclLog();
  ~NcclLog();

  [[nodiscard]] std::string contents() const;
  [[nodiscard]] std::string network() const;  // "Socket", "IB" or a plug-in's name. Empty if it has not said.

 private:
  FileDescriptor file_;
};

}  // namespace lockstep::status
