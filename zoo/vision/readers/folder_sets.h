// Turns class folders into sets of images that stay on disk.
#pragma once

#include "zoo/vision/readers/class_folders.h"
#include "zoo/vision/readers/images.h"

namespace lockstep {

// Indexes the files, and names and leaves out those whose headers are bad. Throws InputError if too many are, or if
// the evaluation set has a class that the training set lacks.
ImageSets index_pictures(PictureLayout layout, const ImageRequest& request, Log& log);

}  // namespace lockstep
