// Indexes the files of a data set that stays on disk, for example to learn each clip's length. One process opens the
// files and writes a cache, which the other processes and later runs read. Only new or changed files are opened again.
#pragma once

#include <cstring>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/log.h"

namespace lockstep {

struct IndexRequest {
  std::string kind;              // Such as "images-1". Raise the number when the metadata changes in meaning.
  std::filesystem::path source;  // The folder or manifest. Each has a cache file of its own.
  std::span<const std::string> files;
  std::string cache;  // Settings::cache.
};

template <class Metadata>
struct Indexed {
  Metadata metadata{};      // Valid only if `fault` is empty.
  std::string fault;        // Why the file cannot be used: "the file is missing".
  std::uint64_t bytes = 0;  // The file's size, for fingerprints that survive a copy.
};

std::vector<Indexed<std::string>> index_files_as_bytes(const IndexRequest& request, std::size_t metadata_size,
                                                       const std::function<std::string(const std::string&)>& probe,
                                                       Log& log);

// Returns one entry for each file, in order. `probe(path)` runs on several threads, and only for regular files that are
// not empty. It throws InputError for a bad file, with a message that does not repeat the path and becomes the fault.
// Any other exception ends the scan and is rethrown here. A cache that is damaged or not writable only costs time.
template <class Metadata, class Probe>
std::vector<Indexed<Metadata>> index_files(const IndexRequest& request, const Probe& probe, Log& log) {
  static_assert(std::is_trivially_copyable_v<Metadata>);
  const auto as_bytes = [&](const std::string& path) {
    const Metadata metadata = probe(path);
    return std::string{reinterpret_cast<const char*>(&metadata), sizeof metadata};
  };
  std::vector<Indexed<Metadata>> index;
  index.reserve(request.files.size());
  for (Indexed<std::string>& entry : index_files_as_bytes(request, sizeof(Metadata), as_bytes, log)) {
    Indexed<Metadata>& typed =
        index.emplace_back(Indexed<Metadata>{.fault = std::move(entry.fault), .bytes = entry.bytes});
    if (typed.fault.empty()) std::memcpy(&typed.metadata, entry.metadata.data(), sizeof(Metadata));
  }
  return index;
}

}  // namespace lockstep
