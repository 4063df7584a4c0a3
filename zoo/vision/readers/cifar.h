// The binary version of CIFAR-10 and CIFAR-100: records of one or two label bytes, then three planes of 32 x 32.
#pragma once

#include "zoo/vision/readers/image_format.h"

namespace lockstep {

// The batches among one folder's files, by their names. Throws InputError if one is missing between two others.
ImageFiles find_cifar_files(const std::vector<std::filesystem::path>& files);

// One set from all the files. CIFAR-100 gives its fine labels.
LabelledImages read_cifar(const std::vector<std::filesystem::path>& files);

}  // namespace lockstep
