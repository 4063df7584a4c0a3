// What each file of a streamed data set holds, such as a clip's length. One process opens the files while the others
// wait; they, and later runs, read its cache. Only files that are new or have changed are opened again.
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
  std::string kind;              // "images-1". Change the number whenever the facts, or how they are found, change.
  std::filesystem::path source;  // The folder or manifest. Each has a cache file of its own.
  std::span<const std::string> files;
  std::string cache;  // Settings::cache.
};

template <class Facts>
struct Indexed {
  Facts facts{};            // Only if there is no fault.
  std::string fault;        // Why the file cannot be used: "the file is missing".
  std::uint64_t bytes = 0;  // With the facts and the relative path, this makes a fingerprint that survives a copy.
};

std::vector<Indexed<std::string>> index_files_as_bytes(const IndexRequest& request, std::size_t facts_size,
                                                       const std::function<std::string(const std::string&)>& examine,
                                                       Log& log);

// One entry for each file, in order. `examine(path)` runs on several threads, and only for plain files that are not
// empty. It throws InputError for a bad file, and the message, which should not repeat the path, becomes the fault.
// Any other exception ends the scan and is thrown here. A cache that is damaged or cannot be written only costs time.
template <class Facts, class Examine>
std::vector<Indexed<Facts>> index_files(const IndexRequest& request, const Examine& examine, Log& log) {
  static_assert(std::is_trivially_copyable_v<Facts>);
  const auto as_bytes = [&](const std::string& path) {
    const Facts facts = examine(path);
    return std::string{reinterpret_cast<const char*>(&facts), sizeof facts};
  };
  std::vector<Indexed<Facts>> index;
  index.reserve(request.files.size());
  for (Indexed<std::string>& entry : index_files_as_bytes(request, sizeof(Facts), as_bytes, log)) {
    Indexed<Facts>& typed = index.emplace_back(Indexed<Facts>{.fault = std::move(entry.fault), .bytes = entry.bytes});
    if (typed.fault.empty()) std::memcpy(&typed.facts, entry.facts.data(), sizeof(Facts));
  }
  return index;
}

}  // namespace lockstep
