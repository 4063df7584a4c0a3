#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/log.h"
#include "worker/files/input_file.h"

namespace lockstep {

class TextDecoder;

struct TextFile {
  std::filesystem::path path;
  std::string encoding;  // Empty or "auto" leaves it to be detected.
};

// A text file's lines as UTF-8, however it was saved: gzipped or not; in any one encoding, with or without a byte-order
// mark; with LF, CRLF or CR. Throws InputError.
class LineReader {
 public:
  static constexpr std::size_t kLongestLine = 1 << 20;

  explicit LineReader(const TextFile& file);
  ~LineReader();

  // The line without its ending, valid until the next call. None at the end of the file.
  std::optional<std::string_view> next();
  [[nodiscard]] std::int64_t line_number() const { return line_number_; }  // Of the last line given, from 1.
  void log_encoding(Log& log) const;  // Unless it is UTF-8. Call it after the last line.

 private:
  bool fill();
  void detect_encoding();
  void refuse_utf8_lines() const;

  InputFile file_;
  std::unique_ptr<TextDecoder> decoder_;  // Null while all bytes so far are ASCII.
  bool detected_ = false;
  std::string undecoded_;
  std::string buffer_;
  std::size_t start_ = 0;  // Of the next line in the buffer.
  bool after_carriage_return_ = false;
  std::int64_t line_number_ = 0;
};

// "'ratings.csv', line 7"
std::string place_in(const std::filesystem::path& path, std::int64_t line);

}  // namespace lockstep
