// The file in which an index is kept, and the lock that lets one process at a time build it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/file_descriptor.h"

namespace lockstep {

struct Finding {
  bool bad = false;
  std::string bytes;  // The facts, or else the fault.

  bool operator==(const Finding&) const = default;
};

// By a hash of a file's path, size and times of change.
using Findings = std::unordered_map<std::uint64_t, Finding>;

std::string encode_findings(const Findings& findings);
Findings decode_findings(std::string_view bytes, std::size_t facts_size);  // None if anything is amiss.

class IndexCache {
 public:
  // An empty `folder` is the user's cache folder.
  IndexCache(const std::string& folder, const std::string& kind, const std::filesystem::path& source);

  [[nodiscard]] Findings read(std::size_t facts_size) const;
  void write(const Findings& findings) const;  // Throws std::system_error.

  // False while another process holds the lock. Where there can be no lock, true: each then scans for itself.
  [[nodiscard]] bool try_lock();

  // How many files the lock's holder has dealt with, so that those who wait can show it.
  void post_progress(std::uint64_t files) const;
  [[nodiscard]] std::optional<std::uint64_t> posted_progress() const;

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace lockstep
