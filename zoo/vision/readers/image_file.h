// One JPEG or PNG file, as upright RGB bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr std::int64_t kMaxPixels = 250'000'000;

struct ImageSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

struct RgbImage {
  static constexpr std::int64_t kChannels = 3;

  ImageSize size;
  std::vector<std::uint8_t> pixels;  // Row, column, channel.
};

// An open image file whose header has been read.
class ImageDecoder {
 public:
  virtual ~ImageDecoder() = default;

  [[nodiscard]] virtual ImageSize size() const = 0;

  // Call this only once. To save time, it may shrink each side by a factor of up to `max_shrink`, rounding the size up.
  // It always reads the whole file, so the factor does not affect whether damage is found.
  virtual RgbImage decode(double max_shrink) = 0;
};

// Detects the format from the contents, not the name. For a bad file, this and decode() throw an InputError that does
// not name the file. For a failure of the machine, such as a disk error, they throw std::system_error.
std::unique_ptr<ImageDecoder> open_image(const std::string& path);

}  // namespace lockstep
