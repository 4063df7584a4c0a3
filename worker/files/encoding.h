// Turns bytes into UTF-8. ICU and uchardet name the encoding, and iconv decodes it.
#pragma once

#include <iconv.h>

#include <string>
#include <string_view>

namespace lockstep {

inline constexpr std::string_view kUtf8 = "UTF-8";

inline constexpr std::string_view kWestern = "WINDOWS-1252";

// A name that iconv knows. Empty if the sample is ASCII, which fits any of them.
std::string encoding_of(std::string_view sample);

class TextDecoder {
 public:
  explicit TextDecoder(std::string encoding);  // Throws InputError, whose text follows a setting's name.
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;
  ~TextDecoder() { iconv_close(handle_); }

  [[nodiscard]] const std::string& encoding() const { return encoding_; }
  // Appends UTF-8 up to the first character that is invalid or incomplete. Returns how many bytes it took.
  std::size_t append(std::string_view from, std::string& to);

 private:
  std::string encoding_;
  iconv_t handle_;
};

}  // namespace lockstep
