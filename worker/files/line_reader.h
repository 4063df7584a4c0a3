#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "worker/files/input_file.h"

namespace lockstep {

// A text file's lines as UTF-8, however it was saved: gzipped or not; UTF-8, UTF-16 or UTF-32, with or without a
// byte-order mark; Windows-1252 where it is none of those; LF, CRLF or CR. Throws InputError.
class LineReader {
 public:
  static constexpr std::size_t kLongestLine = 1 << 20;

  explicit LineReader(const std::filesystem::path& path);
  ~LineReader();

  // The line without its ending, valid until the next call. None at the end of the file.
  std::optional<std::string_view> next();

  [[nodiscard]] std::int64_t line_number() const { return line_number_; }  // Of the last line given, from 1.

 private:
  class Recoder;

  bool fill();
  std::string_view as_utf8(std::string_view line);

  InputFile file_;
  std::unique_ptr<Recoder> wide_;  // From UTF-16 or UTF-32, if the file is that.
  std::unique_ptr<Recoder> utf8_check_;
  std::string undecoded_;
  std::string buffer_;
  std::size_t start_ = 0;  // Of the next line in the buffer.
  bool after_carriage_return_ = false;
  std::string recoded_;
  std::int64_t line_number_ = 0;
};

// "'ratings.csv', line 7"
std::string place_in(const std::filesystem::path& path, std::int64_t line);

}  // namespace lockstep
