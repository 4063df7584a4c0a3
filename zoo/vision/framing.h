// How a picture of any size becomes a network's input, with or without augmentation.
#pragma once

#include "base/random.h"
#include "zoo/vision/readers/images.h"

namespace lockstep {

struct Framing {
  PictureSize size;
  double centre_share = 1;   // Of each side of the largest centred part that has the input's proportions.
  bool random_crop = false;  // In place of the centre: 8% to 100% of the area, in proportions from 3:4 to 4:3.
  std::int64_t shift = 0;    // Then up to this many pixels each way; what comes into view is black.
  bool flip = false;         // Then left to right, half the time.

  [[nodiscard]] Framing without_augmentation() const { return {.size = size, .centre_share = centre_share}; }
};

struct Crop {
  std::int64_t top = 0;
  std::int64_t left = 0;
  PictureSize size;

  // The same part of a picture of size `whole`, once that has been decoded at the size `shrunk`.
  [[nodiscard]] Crop scaled(PictureSize whole, PictureSize shrunk) const;
};

Crop choose_crop(PictureSize whole, const Framing& framing, Random& random);

// Both images are of the framing's size.
void shift_and_flip(const std::uint8_t* from, std::uint8_t* to, std::int64_t channels, const Framing& framing,
                    Random& random);

// The input's size: `side` square if that is not zero. Otherwise the images' own, if they are in memory or all of one
// size up to `largest`; and if not, a square of their median shorter side, up to `largest`.
PictureSize input_size_for(const Images& images, std::int64_t side, std::int64_t largest);

}  // namespace lockstep
