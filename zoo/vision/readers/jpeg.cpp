#include <array>
#include <csetjmp>
#include <cstdio>
#include <new>
#include <string_view>

// These need <cstdio> first, and the second needs the first.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "zoo/vision/readers/decoder.h"

namespace lockstep {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int kMaxScans = 500;  // Encoders write about ten. Even a tiny scan costs a pass over the image.

// CMYK is stored inverted, a convention of Adobe's that all other programs follow.
void cmyk_to_rgb(const std::uint8_t* cmyk, std::uint8_t* rgb, std::int64_t pixels) {
  for (; pixels > 0; --pixels, cmyk += 4) {
    for (int ink = 0; ink < 3; ++ink) *rgb++ = static_cast<std::uint8_t>(((cmyk[ink] * cmyk[3]) + 127) / 255);
  }
}

class Decompressor : public jpeg_decompress_struct {
 public:
  Decompressor() : jpeg_decompress_struct{} {}
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(this); }
};

class JpegDecoder final : public ImageDecoder {
 public:
  explicit JpegDecoder(StdioFile stream) : stream_(std::move(stream)) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) { owner_of(jpeg).fail(); };
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) { owner_of(jpeg).on_warning(); };
    progress_.progress_monitor = [](j_common_ptr jpeg) { owner_of(jpeg).limit_scans(); };
    guarded([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_stdio_src(&jpeg_, stream_.get());
      jpeg_save_markers(&jpeg_, kExifMarker, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
      may_lack_end_ = jpeg_has_multiple_scans(&jpeg_) == FALSE && jpeg_.arith_code == FALSE;
    });
    require_within_limit({jpeg_.image_height, jpeg_.image_width});
    find_orientation();
  }

  [[nodiscard]] ImageSize size() const override {
    return orientation_.upright(ImageSize{jpeg_.image_height, jpeg_.image_width});
  }

  RgbImage decode(double max_shrink) override {
    const bool is_cmyk = jpeg_.num_components == 4;
    jpeg_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_.scale_num = jpeg_.scale_denom = 1;
    while (jpeg_.scale_denom < DCTSIZE && 2 * jpeg_.scale_denom <= max_shrink) jpeg_.scale_denom *= 2;
    guarded([&] { jpeg_start_decompress(&jpeg_); });

    RgbImage image{.size = {jpeg_.output_height, jpeg_.output_width}};
    const std::int64_t row_bytes = image.size.width * RgbImage::kChannels;
    image.pixels.resize(image.size.height * row_bytes);
    std::vector<std::uint8_t> cmyk(is_cmyk ? image.size.width * 4 : 0);
    guarded([&] {
      while (jpeg_.output_scanline < jpeg_.output_height) {
        std::uint8_t* const row = image.pixels.data() + (jpeg_.output_scanline * row_bytes);
        JSAMPROW into = is_cmyk ? cmyk.data() : row;
        jpeg_read_scanlines(&jpeg_, &into, 1);
        if (is_cmyk) cmyk_to_rgb(cmyk.data(), row, image.size.width);
      }
    });
    return orientation_.upright(std::move(image));
  }

 private:
  static JpegDecoder& owner_of(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  // libjpeg reports errors by longjmp, so `calls` must not own anything that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_) != 0) refuse();
    calls();
  }

  [[noreturn]] void fail() { std::longjmp(escape_, 1); }

  [[noreturn]] void refuse() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc{};
    if (jpeg_.input_scan_number > kMaxScans) throw_decode_error(stream_.get(), "JPEG", "it has too many scans");
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    throw_decode_error(stream_.get(), "JPEG", ended_ ? nullptr : message.data());
  }

  // libjpeg merely warns when it invents pixels for damaged data, so those warnings become errors. The others are about
  // harmless quirks of many cameras.
  void on_warning() {
    switch (errors_.msg_code) {
      case JWRN_JPEG_EOF:
        ended_ = true;
        if (may_lack_end_) return;  // If more than the end marker is missing, another warning follows.
        [[fallthrough]];
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
        fail();
      default:
        return;
    }
  }

  void limit_scans() {
    if (jpeg_.input_scan_number > kMaxScans) fail();
  }

  void find_orientation() {
    constexpr std::string_view kTitle{"Exif\0\0", 6};
    for (const jpeg_marker_struct* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      if (std::string_view{reinterpret_cast<const char*>(marker->data), marker->data_length}.starts_with(kTitle)) {
        orientation_ = Orientation{std::span{marker->data, marker->data_length}.subspan(kTitle.size())};
        return;
      }
    }
  }

  StdioFile stream_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  Decompressor jpeg_;
  std::jmp_buf escape_{};
  Orientation orientation_;
  bool may_lack_end_ = false;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(StdioFile stream) { return std::make_unique<JpegDecoder>(std::move(stream)); }

}  // namespace lockstep
