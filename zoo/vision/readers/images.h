// Sets of labelled images. IDX and CIFAR binary files are read into memory, and class folders stay on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "zoo/vision/readers/image_file.h"

namespace lockstep {

struct ImagesOnDisk {
  std::vector<std::string> paths;
  std::vector<ImageSize> sizes;
  std::uint64_t fingerprint = 0;
};

struct Images {
  std::int64_t height = 0;  // The height and the width are zero if the images are on disk.
  std::int64_t width = 0;
  std::int64_t channels = 0;
  std::vector<std::uint8_t> pixels;  // Image, row, column, channel.
  std::vector<std::int32_t> labels;
  std::string source;  // For messages.
  ImagesOnDisk files;  // Used instead of `pixels` if the images are on disk.

  [[nodiscard]] bool on_disk() const { return !files.paths.empty(); }
};

// The IDX or CIFAR files of one data set.
struct ImageFiles {
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> eval;

  [[nodiscard]] bool empty() const { return train.empty() && eval.empty(); }
};

// What the IDX and CIFAR readers return.
struct LabelledImages {
  Images images;
  std::int64_t classes = 0;
  bool classes_are_fixed = false;  // Whether the format fixes their number. If not, the largest label does.
  std::vector<std::string> class_names;
};

struct ImageSets {
  Images train;
  std::optional<Images> eval;
  std::int64_t classes = 0;
  std::vector<std::string> class_names;  // Empty if the files give none.
  std::int64_t skipped = 0;
};

// Copies of the Settings fields with these names.
struct ImageRequest {
  std::string data;
  std::string eval_data;
  std::string cache;
  double max_bad_share = 0;
};

// Each path is a file or a folder, whose layout is detected. If `eval_data` is empty, a test set in the folder `data`
// is used if there is one. Throws InputError.
ImageSets read_image_sets(const ImageRequest& request, Log& log);

}  // namespace lockstep
