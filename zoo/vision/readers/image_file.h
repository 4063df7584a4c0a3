// One JPEG or PNG file, as upright RGB bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {

inline constexpr std::int64_t kMostPixels = 250'000'000;

struct PictureSize {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const PictureSize&) const = default;
};

struct RgbImage {
  static constexpr std::int64_t kChannels = 3;

  PictureSize size;
  std::vector<std::uint8_t> pixels;  // Row, column, channel.
};

// A file whose header has been read.
class PictureFile {
 public:
  virtual ~PictureFile() = default;

  [[nodiscard]] virtual PictureSize size() const = 0;

  // Once only. Where that saves time, each side comes out smaller by a factor of up to `most_shrink`, rounded up. The
  // whole file is always read, so the factor has no bearing on whether it is found damaged.
  virtual RgbImage decode(double most_shrink) = 0;
};

// Goes by the contents, whatever the name. A bad file is an InputError that does not name it, here and in decode().
// Trouble of the machine's is a std::system_error.
std::unique_ptr<PictureFile> open_picture(const std::string& path);

}  // namespace lockstep
