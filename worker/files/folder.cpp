#include "worker/files/folder.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

namespace fs = std::filesystem;

std::string named(const fs::path& path) { return in_quotes(path.native()); }

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

FolderListing list_folder(const fs::path& folder) {
  FolderListing listing;
  std::error_code problem;
  for (fs::directory_iterator entry{folder, problem}; !problem && entry != end(entry); entry.increment(problem)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name.starts_with("~$") || name == "__MACOSX" || name == "lost+found") continue;
    std::error_code ignored;
    (entry->is_directory(ignored) ? listing.folders : listing.files).push_back(entry->path());
  }
  if (problem) throw InputError{text("cannot list the folder ", named(folder), ": ", problem.message())};
  std::ranges::sort(listing.files);
  std::ranges::sort(listing.folders);
  return listing;
}

std::string some_names(const std::vector<fs::path>& paths) {
  constexpr std::size_t kMost = 6;
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(paths.size(), kMost); ++i) names.push_back(named(paths[i].filename()));
  return joined(names) + (paths.size() > kMost ? text(" and ", paths.size() - kMost, " more") : "");
}

}  // namespace lockstep
