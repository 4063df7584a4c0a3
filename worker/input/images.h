// Labelled images of one size, read from IDX (plain or gzipped) or CIFAR binary files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct Images {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;
  std::vector<std::uint8_t> pixels;  // Image, row, column, channel.
  std::vector<std::int32_t> labels;
  std::string source;  // For messages.
};

struct ImageSets {
  Images train;
  std::optional<Images> eval;
  std::int64_t classes = 0;
  std::vector<std::string> class_names;  // Empty if the files give none.
};

// Each path is a file or a folder, its layout recognised. With an empty `eval_data`, a test set in the folder `data` is
// used if there is one. Throws InputError.
ImageSets read_image_sets(const std::string& data, const std::string& eval_data);

}  // namespace lockstep
