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
constexpr int kMostScans = 500;  // Encoders write about ten. Each costs a pass over the picture, however few its bytes.

// Inks are stored inverted, as Adobe's programs began and all others follow.
void inks_to_light(const std::uint8_t* cmyk, std::uint8_t* rgb, std::int64_t pixels) {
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

class JpegFile final : public PictureFile {
 public:
  explicit JpegFile(Stream stream) : stream_(std::move(stream)) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) { owner_of(jpeg).give_up(); };
    errors_.emit_message = [](j_common_ptr jpeg, int /*level*/) { owner_of(jpeg).weigh_warning(); };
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

  [[nodiscard]] PictureSize size() const override {
    return orientation_.upright(PictureSize{jpeg_.image_height, jpeg_.image_width});
  }

  RgbImage decode(double most_shrink) override {
    const bool inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_.scale_num = jpeg_.scale_denom = 1;
    while (jpeg_.scale_denom < DCTSIZE && 2 * jpeg_.scale_denom <= most_shrink) jpeg_.scale_denom *= 2;
    guarded([&] { jpeg_start_decompress(&jpeg_); });

    RgbImage picture{.size = {jpeg_.output_height, jpeg_.output_width}};
    const std::int64_t row_bytes = picture.size.width * RgbImage::kChannels;
    picture.pixels.resize(picture.size.height * row_bytes);
    std::vector<std::uint8_t> cmyk(inks ? picture.size.width * 4 : 0);
    guarded([&] {
      while (jpeg_.output_scanline < jpeg_.output_height) {
        std::uint8_t* const row = picture.pixels.data() + (jpeg_.output_scanline * row_bytes);
        JSAMPROW into = inks ? cmyk.data() : row;
        jpeg_read_scanlines(&jpeg_, &into, 1);
        if (inks) inks_to_light(cmyk.data(), row, picture.size.width);
      }
    });
    return orientation_.upright(std::move(picture));
  }

 private:
  static JpegFile& owner_of(j_common_ptr jpeg) { return *static_cast<JpegFile*>(jpeg->client_data); }

  // libjpeg leaves by longjmp, so `calls` may own nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_) != 0) refuse();
    calls();
  }

  [[noreturn]] void give_up() { std::longjmp(escape_, 1); }

  [[noreturn]] void refuse() {
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc{};
    if (jpeg_.input_scan_number > kMostScans) refuse_picture(stream_.get(), "JPEG", "it has too many scans");
    std::array<char, JMSG_LENGTH_MAX> complaint{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), complaint.data());
    refuse_picture(stream_.get(), "JPEG", ended_ ? nullptr : complaint.data());
  }

  // libjpeg only warns where it makes pixels up. Its other warnings are of quirks that many cameras have.
  void weigh_warning() {
    switch (errors_.msg_code) {
      case JWRN_JPEG_EOF:
        ended_ = true;
        if (may_lack_end_) return;  // If more than the end marker is missing, another warning follows.
        [[fallthrough]];
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
        give_up();
      default:
        return;
    }
  }

  void limit_scans() {
    if (jpeg_.input_scan_number > kMostScans) give_up();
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

  Stream stream_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  Decompressor jpeg_;
  std::jmp_buf escape_{};
  Orientation orientation_;
  bool may_lack_end_ = false;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<PictureFile> open_jpeg(Stream stream) { return std::make_unique<JpegFile>(std::move(stream)); }

}  // namespace lockstep
