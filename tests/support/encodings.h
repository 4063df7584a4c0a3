// Other ways in which a test's text may have been saved. Link with ZLIB::ZLIB.
#pragma once

#include <iconv.h>
#include <zlib.h>

#include <string>

namespace lockstep {

inline std::string utf16(std::u16string_view text, bool big_endian = false) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xff);
    bytes += static_cast<char>(big_endian ? unit & 0xff : unit >> 8);
  }
  return bytes;
}

inline std::string encoded(std::string utf8, const std::string& encoding) {  // Link with Iconv::Iconv.
  std::string bytes(2 * utf8.size(), '\0');
  char* from = utf8.data();
  char* to = bytes.data();
  std::size_t left = utf8.size();
  std::size_t room = bytes.size();
  iconv_t handle = iconv_open(encoding.c_str(), "UTF-8");
  iconv(handle, &from, &left, &to, &room);
  iconv_close(handle);
  return bytes.substr(0, bytes.size() - room);
}

inline std::string gzipped(std::string plain) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = static_cast<uInt>(plain.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

}  // namespace lockstep
