// Finds JPEG and PNG files that lie in a folder for each class, perhaps under train/ and val/ or test/.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

inline constexpr std::array kImageExtensions{".jpg", ".jpeg", ".jpe", ".jfif", ".png"};

struct ClassFolder {
  std::string name;
  std::vector<std::string> paths;
};

struct ClassFolders {
  std::filesystem::path parent;
  std::vector<ClassFolder> classes;  // Sorted by name. No class is empty.
};

struct ClassFolderLayout {
  ClassFolders train;
  std::optional<ClassFolders> eval;
};

// Returns none if there is no JPEG or PNG in or below `folder`. Throws InputError if they are not in class folders.
std::optional<ClassFolderLayout> find_class_folders(const std::filesystem::path& folder, Log& log);

// For --eval-data. Returns the folder's evaluation part if it has one, or else the whole folder. One class is enough.
std::optional<ClassFolders> find_eval_folders(const std::filesystem::path& folder, Log& log);

}  // namespace lockstep
