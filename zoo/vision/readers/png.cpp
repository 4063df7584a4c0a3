#include <png.h>

#include <array>
#include <csetjmp>
#include <new>

#include "zoo/vision/readers/decoder.h"

namespace lockstep {
namespace {

struct PngHandles {
  PngHandles() = default;
  PngHandles(const PngHandles&) = delete;
  PngHandles& operator=(const PngHandles&) = delete;
  ~PngHandles() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = nullptr;
  png_infop info = nullptr;
};

class PngDecoder final : public ImageDecoder, private PngHandles {
 public:
  explicit PngDecoder(StdioFile stream) : stream_(std::move(stream)) {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info == nullptr) throw std::bad_alloc{};
    png_bytep exif = nullptr;
    png_uint_32 exif_size = 0;
    guarded([&] {
      png_init_io(png, stream_.get());
      // Colour profiles and texts are of no use here, and would have to be inflated.
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png, info);
      png_get_eXIf_1(png, info, &exif_size, &exif);
    });
    stored_ = {png_get_image_height(png, info), png_get_image_width(png, info)};
    require_within_limit(stored_);
    if (exif != nullptr) orientation_ = Orientation{{exif, exif_size}};
  }

  [[nodiscard]] ImageSize size() const override { return orientation_.upright(stored_); }

  RgbImage decode(double /*max_shrink*/) override {
    const std::int64_t row_bytes = stored_.width * RgbImage::kChannels;
    RgbImage image{stored_, std::vector<std::uint8_t>(stored_.height * row_bytes)};
    guarded([&] {
      png_set_expand(png);
      png_set_strip_16(png);
      png_set_strip_alpha(png);
      png_set_gray_to_rgb(png);
      const int passes = png_set_interlace_handling(png);
      png_read_update_info(png, info);
      if (png_get_rowbytes(png, info) != static_cast<std::size_t>(row_bytes)) png_error(png, "its rows are not RGB");
      for (std::int64_t row = 0; row < passes * stored_.height; ++row) {
        png_read_row(png, image.pixels.data() + (row % stored_.height * row_bytes), nullptr);
      }
    });
    return orientation_.upright(std::move(image));
  }

 private:
  [[noreturn]] static void fail(png_structp failed, png_const_charp message) {
    auto& buffer = static_cast<PngDecoder*>(png_get_error_ptr(failed))->message_;
    std::snprintf(buffer.data(), buffer.size(), "%s", message);
    png_longjmp(failed, 1);
  }

  // libpng reports errors by longjmp, so `calls` must not own anything that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png)) != 0) {
      throw_decode_error(stream_.get(), "PNG", std::feof(stream_.get()) != 0 ? nullptr : message_.data());
    }
    calls();
  }

  StdioFile stream_;
  std::array<char, 200> message_{};
  ImageSize stored_;
  Orientation orientation_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_png(StdioFile stream) { return std::make_unique<PngDecoder>(std::move(stream)); }

}  // namespace lockstep
