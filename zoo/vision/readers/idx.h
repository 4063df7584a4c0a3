// IDX, the format of MNIST and its kin: one file of images and, beside it, one of labels.
#pragma once

#include <string_view>

#include "zoo/vision/readers/images.h"

namespace lockstep {

// Finds the image files among one folder's files by their names. Throws InputError if they belong to several sets.
ImageFiles find_idx_files(const std::vector<std::filesystem::path>& files);

bool starts_like_idx(std::string_view head);

LabelledImages read_idx(const std::filesystem::path& images_file);

}  // namespace lockstep
