// Finds JPEG and PNG files that lie in a folder for each class, perhaps under train/ and val/ or test/.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

inline constexpr std::array kPictureExtensions{".jpg", ".jpeg", ".jpe", ".jfif", ".png"};

struct ClassFolder {
  std::string name;
  std::vector<std::string> paths;
};

struct ClassFolders {
  std::filesystem::path parent;
  std::vector<ClassFolder> classes;  // By name. None is empty.
};

struct PictureLayout {
  ClassFolders train;
  std::optional<ClassFolders> eval;
};

// None if there is no JPEG or PNG in or below `folder`. Throws InputError if there are some, but not in classes.
std::optional<PictureLayout> find_class_folders(const std::filesystem::path& folder, Log& log);

// For --eval-data: the evaluation part of such a layout if it has one, or else all of it. One class is enough.
std::optional<ClassFolders> find_eval_folders(const std::filesystem::path& folder, Log& log);

}  // namespace lockstep
