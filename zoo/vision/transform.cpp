#include "zoo/vision/transform.h"

#include <algorithm>
#include <cmath>

#include "base/median.h"

namespace lockstep {
namespace {

constexpr double kMinArea = 0.08;
constexpr double kMaxAspect = 4.0 / 3;

std::int64_t side_within(double wanted, std::int64_t limit) {
  return std::clamp<std::int64_t>(std::llround(wanted), 1, limit);
}

Crop centre_of(ImageSize whole, double aspect, double share) {
  const double height = share * std::min(static_cast<double>(whole.height), static_cast<double>(whole.width) / aspect);
  const ImageSize size{side_within(height, whole.height), side_within(height * aspect, whole.width)};
  return {(whole.height - size.height) / 2, (whole.width - size.width) / 2, size};
}

double aspect_of(ImageSize size) { return static_cast<double>(size.width) / static_cast<double>(size.height); }

}  // namespace

Crop Crop::scaled(ImageSize whole, ImageSize shrunk) const {
  const auto end_of = [](std::int64_t end, std::int64_t to, std::int64_t from) {
    return ((end * to) + from - 1) / from;
  };
  Crop crop{.top = top * shrunk.height / whole.height, .left = left * shrunk.width / whole.width};
  crop.size = {end_of(top + size.height, shrunk.height, whole.height) - crop.top,
               end_of(left + size.width, shrunk.width, whole.width) - crop.left};
  return crop;
}

Crop choose_crop(ImageSize whole, const ImageTransform& transform, Random& random) {
  constexpr int kTries = 10;
  if (!transform.random_crop) return centre_of(whole, aspect_of(transform.size), transform.centre_share);
  for (int tries = 0; tries < kTries; ++tries) {
    const double area = static_cast<double>(whole.height * whole.width) * std::lerp(kMinArea, 1.0, random.unit());
    const double aspect = std::pow(kMaxAspect, (2 * random.unit()) - 1);
    const std::int64_t height = std::llround(std::sqrt(area / aspect));
    const std::int64_t width = std::llround(std::sqrt(area * aspect));
    if (height < 1 || width < 1 || height > whole.height || width > whole.width) continue;
    return {random.below(whole.height - height + 1), random.below(whole.width - width + 1), {height, width}};
  }
  return centre_of(whole, std::clamp(aspect_of(whole), 1 / kMaxAspect, kMaxAspect), 1);
}

void shift_and_flip(const std::uint8_t* from, std::uint8_t* to, std::int64_t channels, const ImageTransform& transform,
                    Random& random) {
  const auto [height, width] = transform.size;
  const std::int64_t down = random.below((2 * transform.shift) + 1) - transform.shift;
  const std::int64_t right = random.below((2 * transform.shift) + 1) - transform.shift;
  const bool flipped = transform.flip && random.below(2) == 1;

  if (down != 0 || right != 0) std::fill_n(to, height * width * channels, 0);
  const std::int64_t first = std::max<std::int64_t>(0, right);
  const std::int64_t end = std::min(width, width + right);
  for (std::int64_t row = std::max<std::int64_t>(0, down); row < std::min(height, height + down) && first < end;
       ++row) {
    std::uint8_t* const line = to + (row * width * channels);
    std::copy_n(from + ((((row - down) * width) + first - right) * channels), (end - first) * channels,
                line + (first * channels));
    for (std::int64_t column = 0; flipped && column < width / 2; ++column) {
      std::swap_ranges(line + (column * channels), line + ((column + 1) * channels),
                       line + ((width - 1 - column) * channels));
    }
  }
}

ImageSize input_size_for(const Images& images, std::int64_t side, std::int64_t largest) {
  if (side > 0) return {side, side};
  if (!images.on_disk()) return {images.height, images.width};
  const std::vector<ImageSize>& sizes = images.files.sizes;
  const ImageSize first = sizes.front();
  if (std::max(first.height, first.width) <= largest && std::ranges::count(sizes, first) == std::ssize(sizes))
    return first;

  std::vector<double> shorter;
  shorter.reserve(sizes.size());
  for (const auto [height, width] : sizes) shorter.push_back(static_cast<double>(std::min({height, width, largest})));
  const auto typical = static_cast<std::int64_t>(median(std::move(shorter)));
  return {typical, typical};
}

}  // namespace lockstep
