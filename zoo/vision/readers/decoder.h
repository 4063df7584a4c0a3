// What the JPEG and the PNG reader have in common.
#pragma once

#include <cstdio>
#include <span>

#include "zoo/vision/readers/image_file.h"

namespace lockstep {

struct CloseStream {
  void operator()(std::FILE* stream) const noexcept { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, CloseStream>;

std::unique_ptr<PictureFile> open_jpeg(Stream stream);
std::unique_ptr<PictureFile> open_png(Stream stream);

// Throws what a decoder's failure on `stream` amounts to: the disk's fault, a file cut short, or `complaint`.
[[noreturn]] void refuse_picture(std::FILE* stream, const char* format, const char* complaint);

void require_within_limit(PictureSize size);

// How stored rows and columns lie in the upright picture.
class Orientation {
 public:
  Orientation() = default;
  explicit Orientation(std::span<const std::uint8_t> exif);  // From its TIFF header on. Nonsense means upright.

  [[nodiscard]] PictureSize upright(PictureSize stored) const;
  [[nodiscard]] RgbImage upright(RgbImage stored) const;

 private:
  int code_ = 1;  // EXIF's, from 1 to 8.
};

}  // namespace lockstep
