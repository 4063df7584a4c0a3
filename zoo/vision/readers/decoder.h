// What the JPEG and the PNG reader have in common.
#pragma once

#include <cstdio>
#include <span>

#include "zoo/vision/readers/image_file.h"

namespace lockstep {

struct CloseStdioFile {
  void operator()(std::FILE* stream) const noexcept { std::fclose(stream); }
};
using StdioFile = std::unique_ptr<std::FILE, CloseStdioFile>;

std::unique_ptr<ImageDecoder> open_jpeg(StdioFile stream);
std::unique_ptr<ImageDecoder> open_png(StdioFile stream);

// Throws for a decoder's failure: std::system_error if reading failed, or else an InputError. A null `message` means
// that the file is truncated.
[[noreturn]] void throw_decode_error(std::FILE* stream, const char* format, const char* message);

void require_within_limit(ImageSize size);

// An EXIF orientation: how to rotate or mirror the stored pixels to make the image upright.
class Orientation {
 public:
  Orientation() = default;
  explicit Orientation(std::span<const std::uint8_t> exif);  // Starts at the TIFF header. Bad data means upright.

  [[nodiscard]] ImageSize upright(ImageSize stored) const;
  [[nodiscard]] RgbImage upright(RgbImage stored) const;

 private:
  int code_ = 1;  // EXIF's, from 1 to 8.
};

}  // namespace lockstep
