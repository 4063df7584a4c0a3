// The binary version of CIFAR-10 and CIFAR-100: records of one or two label bytes, then three planes of 32 x 32.
#pragma once

#include "zoo/vision/readers/images.h"

namespace lockstep {

// Finds the batches among one folder's files by their names. Throws InputError if their numbers have a gap.
ImageFiles find_cifar_files(const std::vector<std::filesystem::path>& files);

// Reads all the files into one set. For CIFAR-100, the labels are the fine ones.
LabelledImages read_cifar(const std::vector<std::filesystem::path>& files);

}  // namespace lockstep
