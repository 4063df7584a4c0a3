// Small helpers for paths that users name.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

std::string named(const std::filesystem::path& path);                // In quotes, for a message.
std::filesystem::path folder_of(const std::filesystem::path& path);  // "." for a bare name.
std::string lower_case(std::string text);                            // Changes only ASCII letters.

// These two are false for a path that cannot be examined; opening it then says why.
bool is_folder(const std::filesystem::path& path);
bool is_present(const std::filesystem::path& path);

struct FolderListing {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> folders;
};

// Sorted, and without hidden entries such as .DS_Store. Throws InputError.
FolderListing list_folder(const std::filesystem::path& folder);

// The first few file names, for a message: "'a', 'b', 'c' and 4 more".
std::string some_names(const std::vector<std::filesystem::path>& paths);

}  // namespace lockstep
