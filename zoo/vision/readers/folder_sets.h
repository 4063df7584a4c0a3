// Turns class folders into sets of images that stay on disk.
#pragma once

#include "zoo/vision/readers/class_folders.h"
#include "zoo/vision/readers/images.h"

namespace lockstep {

// Indexes the files, and logs and skips those with bad headers. Throws InputError if too many are bad, or if the
// evaluation set has a class that the training set lacks.
ImageSets index_images(ClassFolderLayout layout, const ImageRequest& request, Log& log);

}  // namespace lockstep
