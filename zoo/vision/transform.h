// Turns an image of any size into a network's input: a crop, a resize and optional augmentation.
#pragma once

#include "base/random.h"
#include "zoo/vision/readers/images.h"

namespace lockstep {

struct ImageTransform {
  ImageSize size;
  double centre_share = 1;   // Scales each side of the largest centred crop that has the input's aspect ratio.
  bool random_crop = false;  // Crop 8% to 100% of the area instead, with an aspect ratio from 3:4 to 4:3.
  std::int64_t shift = 0;    // Then shift by up to this many pixels each way, filling with black.
  bool flip = false;         // Then mirror half of the images, left to right.

  [[nodiscard]] ImageTransform without_augmentation() const { return {.size = size, .centre_share = centre_share}; }
};

struct Crop {
  std::int64_t top = 0;
  std::int64_t left = 0;
  ImageSize size;

  // Maps a crop of an image of size `whole` onto the same image decoded at the size `shrunk`.
  [[nodiscard]] Crop scaled(ImageSize whole, ImageSize shrunk) const;
};

Crop choose_crop(ImageSize whole, const ImageTransform& transform, Random& random);

// Both images have the transform's size.
void shift_and_flip(const std::uint8_t* from, std::uint8_t* to, std::int64_t channels, const ImageTransform& transform,
                    Random& random);

// Chooses the network's input size. A `side` above zero gives that square. Images in memory keep their size, and so do
// files that all have one size up to `largest`. Otherwise it is a square of the median shorter side, up to `largest`.
ImageSize input_size_for(const Images& images, std::int64_t side, std::int64_t largest);

}  // namespace lockstep
