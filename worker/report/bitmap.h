#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

struct Bitmap {
  int height = 0;
  int width = 0;
  std::vector<std::uint8_t> rgb;  // From the top row down.
};

// Dark for the least value and bright for the greatest, and red where one is not finite. The first row is drawn at the
// bottom, as in a plot.
Bitmap heat_map(std::span<const float> values, int height, int width);

std::string to_png(const Bitmap& bitmap);  // Throws std::runtime_error.

}  // namespace lockstep
