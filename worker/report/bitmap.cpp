#include "worker/report/bitmap.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "base/text.h"

namespace lockstep {
namespace {

using Colour = std::array<std::uint8_t, 3>;

constexpr Colour kNotFinite{255, 0, 0};

// Lightness rises all the way, so the order of values survives in grey and for the colour-blind.
constexpr std::array kRamp{Colour{16, 12, 56}, Colour{48, 72, 144}, Colour{32, 148, 144}, Colour{120, 204, 88},
                           Colour{255, 244, 120}};

Colour colour_at(double share) {
  const double place = share * (kRamp.size() - 1);
  const std::size_t below = std::min(static_cast<std::size_t>(place), kRamp.size() - 2);
  Colour colour{};
  for (std::size_t channel = 0; channel < colour.size(); ++channel) {
    colour[channel] = static_cast<std::uint8_t>(
        std::lround(std::lerp(kRamp[below][channel], kRamp[below + 1][channel], place - static_cast<double>(below))));
  }
  return colour;
}

}  // namespace

Bitmap heat_map(std::span<const float> values, int height, int width) {
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const double range = most > least ? most - least : 1;

  Bitmap bitmap{.height = height, .width = width};
  bitmap.rgb.reserve(values.size() * kNotFinite.size());
  for (std::size_t row = height; row-- > 0;) {
    for (const double value : values.subspan(row * width, width)) {
      const Colour colour = std::isfinite(value) ? colour_at((value - least) / range) : kNotFinite;
      bitmap.rgb.insert(bitmap.rgb.end(), colour.begin(), colour.end());
    }
  }
  return bitmap;
}

std::string to_png(const Bitmap& bitmap) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(bitmap.width),
                  .height = static_cast<png_uint_32>(bitmap.height),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(size, '\0');
  if (png_image_write_to_memory(&image, png.data(), &size, 0, bitmap.rgb.data(), 0, nullptr) == 0) {
    throw std::runtime_error{text("cannot make a PNG of ", bitmap.width, " by ", bitmap.height, ": ", image.message)};
  }
  png.resize(size);
  return png;
}

}  // namespace lockstep
