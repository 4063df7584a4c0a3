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

struct IndexRecord {
  bool bad = false;
  std::string bytes;  // The metadata, or the fault if `bad`.

  bool operator==(const IndexRecord&) const = default;
};

// Keyed by a hash of the file's path, size, mtime and ctime.
using IndexRecords = std::unordered_map<std::uint64_t, IndexRecord>;

std::string encode_index(const IndexRecords& entries);
IndexRecords decode_index(std::string_view bytes, std::size_t metadata_size);  // Empty if the bytes are damaged.

class IndexCache {
 public:
  // An empty `folder` means the user's cache folder.
  IndexCache(const std::string& folder, const std::string& kind, const std::filesystem::path& source);

  [[nodiscard]] IndexRecords read(std::size_t metadata_size) const;
  void write(const IndexRecords& entries) const;  // Throws std::system_error.

  // Returns false while another process holds the lock. If locking is impossible, returns true: each process scans.
  [[nodiscard]] bool try_lock();

  // The lock's holder posts how many files it has indexed, so that waiting processes can show the progress.
  void post_progress(std::uint64_t files) const;
  [[nodiscard]] std::optional<std::uint64_t> posted_progress() const;

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace lockstep
