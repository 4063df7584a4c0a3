#pragma once

#include <filesystem>
#include <string>

#include "base/file_descriptor.h"
#include "base/log.h"

namespace lockstep {

// Each record goes to the kernel as it is appended, so a kill loses none. While the disk is full, they wait in memory.
class AppendOnlyFile {
 public:
  // Keeps the first `kept_bytes` of an existing file. Throws std::system_error.
  AppendOnlyFile(std::filesystem::path path, std::uint64_t kept_bytes, Log& log);

  void append(std::string_view record);
  void sync();

 private:
  std::filesystem::path path_;
  Log& log_;
  FileDescriptor file_;
  std::string unwritten_;
  bool failure_reported_ = false;
};

}  // namespace lockstep
