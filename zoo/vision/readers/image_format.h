// What the readers of each image format have in common.
#pragma once

#include <filesystem>

#include "zoo/vision/readers/images.h"

namespace lockstep {

struct ImageFiles {
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> eval;

  [[nodiscard]] bool empty() const { return train.empty() && eval.empty(); }
};

struct LabelledImages {
  Images images;
  std::int64_t classes = 0;
  bool classes_are_fixed = false;  // By the format; otherwise they are as many as the labels show.
  std::vector<std::string> class_names;
};

}  // namespace lockstep
