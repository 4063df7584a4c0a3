#include "zoo/vision/readers/image_file.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "zoo/vision/readers/decoder.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

struct OtherFormat {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
};

// Other formats that are often found in files named .jpg or .png.
constexpr std::array kOtherFormats{
    OtherFormat{8, "WEBP", "a WebP picture"},
    OtherFormat{0, "GIF8", "a GIF picture"},
    OtherFormat{0, "BM", "a BMP picture"},
    OtherFormat{0, "II*\0"sv, "a TIFF picture"},
    OtherFormat{0, "MM\0*"sv, "a TIFF picture"},
    OtherFormat{4, "ftyp", "a HEIC or AVIF picture, or a video"},
    OtherFormat{0, "<", "a web page or other markup"},
    OtherFormat{0, "version https:", "a Git LFS pointer"},
};

[[noreturn]] void refuse_unreadable(const std::string& path) {
  const std::error_code cause{errno, std::generic_category()};
  constexpr std::array kOfTheFile{EACCES, EISDIR, ELOOP, ENAMETOOLONG, ENOTDIR, EPERM};
  if (cause.value() == ENOENT) throw InputError{"the file is missing"};
  if (std::ranges::count(kOfTheFile, cause.value()) > 0)
    throw InputError{"the file cannot be read: " + cause.message()};
  throw std::system_error{cause, "cannot read " + in_quotes(path)};
}

}  // namespace

std::unique_ptr<ImageDecoder> open_image(const std::string& path) {
  StdioFile stream{std::fopen(path.c_str(), "rbe")};
  if (!stream) refuse_unreadable(path);
  std::array<char, 16> buffer{};
  const std::string_view head{buffer.data(), std::fread(buffer.data(), 1, buffer.size(), stream.get())};
  if (std::ferror(stream.get()) != 0 || std::fseek(stream.get(), 0, SEEK_SET) != 0) refuse_unreadable(path);

  if (head.starts_with("\xff\xd8")) return open_jpeg(std::move(stream));
  if (head.starts_with("\x89PNG")) return open_png(std::move(stream));
  if (head.empty()) throw InputError{"the file is empty"};
  for (const auto& [offset, magic, what] : kOtherFormats) {
    if (head.size() > offset && head.substr(offset).starts_with(magic)) {
      throw InputError{text("the file is ", what, ", and only JPEG and PNG are read")};
    }
  }
  throw InputError{"the file is neither a JPEG nor a PNG"};
}

void throw_decode_error(std::FILE* stream, const char* format, const char* message) {
  if (std::ferror(stream) != 0) throw std::system_error{EIO, std::generic_category(), text("cannot read a ", format)};
  if (message == nullptr) throw InputError{"the file is cut short"};
  throw InputError{text("the ", format, " cannot be decoded (", message, ")")};
}

void require_within_limit(ImageSize size) {
  if (size.height * size.width <= kMaxPixels) return;
  throw InputError{text("the picture is ", size.width, " x ", size.height, ", which is over the limit of ",
                        counted(kMaxPixels, "pixel"))};
}

Orientation::Orientation(std::span<const std::uint8_t> exif) {
  constexpr std::size_t kMaxBytes = 0xfff0;  // libexif reads no more than a JPEG's segment holds.
  std::vector<std::uint8_t> bytes{'E', 'x', 'i', 'f', 0, 0};
  std::copy_n(exif.begin(), std::min(exif.size(), kMaxBytes), std::back_inserter(bytes));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data{exif_data_new(), &exif_data_unref};
  if (!data) throw std::bad_alloc{};
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), bytes.data(), static_cast<unsigned>(bytes.size()));

  const ExifEntry* const entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  std::uint32_t code = 0;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) code = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) code = exif_get_long(entry->data, order);
  if (code >= 1 && code <= 8) code_ = static_cast<int>(code);
}

ImageSize Orientation::upright(ImageSize stored) const {
  return code_ >= 5 ? ImageSize{stored.width, stored.height} : stored;
}

RgbImage Orientation::upright(RgbImage stored) const {
  if (code_ == 1) return stored;
  const bool last_row_first = code_ == 3 || code_ == 4 || code_ == 6 || code_ == 7;
  const bool last_column_first = code_ == 2 || code_ == 3 || code_ == 7 || code_ == 8;
  const auto [height, width] = stored.size;
  const std::int64_t corner = (last_row_first ? (height - 1) * width : 0) + (last_column_first ? width - 1 : 0);
  std::int64_t down = last_row_first ? -width : width;
  std::int64_t right = last_column_first ? -1 : 1;
  if (code_ >= 5) std::swap(down, right);

  RgbImage turned{upright(stored.size), std::vector<std::uint8_t>(stored.pixels.size())};
  std::uint8_t* to = turned.pixels.data();
  for (std::int64_t row = 0; row < turned.size.height; ++row) {
    for (std::int64_t column = 0; column < turned.size.width; ++column, to += RgbImage::kChannels) {
      const std::int64_t from = corner + (row * down) + (column * right);
      std::memcpy(to, stored.pixels.data() + (from * RgbImage::kChannels), RgbImage::kChannels);
    }
  }
  return turned;
}

}  // namespace lockstep
