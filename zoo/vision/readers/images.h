// Labelled images: of one size and in memory, from IDX or CIFAR binary files; or left on disk, in class folders.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "zoo/vision/readers/image_file.h"

namespace lockstep {

struct PictureFiles {
  std::vector<std::string> paths;
  std::vector<PictureSize> sizes;
  std::uint64_t fingerprint = 0;
  decltype(&open_picture) open = nullptr;  // So that the models need not link the decoders.
};

struct Images {
  std::int64_t height = 0;  // These two are zero for files.
  std::int64_t width = 0;
  std::int64_t channels = 0;
  std::vector<std::uint8_t> pixels;  // Image, row, column, channel.
  std::vector<std::int32_t> labels;
  std::string source;  // For messages.
  PictureFiles files;  // In place of `pixels`.

  [[nodiscard]] bool on_disk() const { return !files.paths.empty(); }
};

struct ImageSets {
  Images train;
  std::optional<Images> eval;
  std::int64_t classes = 0;
  std::vector<std::string> class_names;  // Empty if the files give none.
  std::int64_t skipped = 0;
};

// The settings of these names.
struct ImageRequest {
  std::string data;
  std::string eval_data;
  std::string cache;
  double max_bad_share = 0;
};

// Each path is a file or a folder, its layout recognised. With an empty `eval_data`, a test set in the folder `data` is
// used if there is one. Throws InputError.
ImageSets read_image_sets(const ImageRequest& request, Log& log);

}  // namespace lockstep
