#include "worker/files/line_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/encoding.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::size_t kChunkBytes = 1 << 16;
constexpr std::size_t kSampleBytes = 1 << 18;

void append_bytes(InputFile& file, std::string& to, std::size_t most) {
  const std::size_t had = to.size();
  to.resize(had + most);
  to.resize(had + file.read(std::span{to}.subspan(had)));
}

bool is_ascii(std::string_view bytes) {
  unsigned char all_bits = 0;
  for (const char byte : bytes) all_bits |= static_cast<unsigned char>(byte);
  return (all_bits & 0x80U) == 0;
}

}  // namespace

std::string place_in(const std::filesystem::path& path, std::int64_t line) {
  return text(named(path), ", line ", line);
}

LineReader::LineReader(const TextFile& file) : file_(file.path) {
  constexpr int kMaxStrayZeros = 2;
  if (file_.is_parquet() || (!file.encoding.empty() && file.encoding != "auto")) {
    decoder_ = std::make_unique<TextDecoder>(file_.is_parquet() ? std::string{kUtf8} : file.encoding);
    return;
  }
  const auto zeros = std::ranges::count(file_.head(), '\0');
  if (zeros > 0) detect_encoding();
  const bool is_wide = decoder_ && decoder_->encoding().starts_with("UTF-") && decoder_->encoding() != kUtf8;
  if (zeros > kMaxStrayZeros && !is_wide) {
    throw InputError{text(named(file.path), " is not a text file")};
  }
}

LineReader::~LineReader() = default;

// The sample starts where the file stops being ASCII, which may be far from its start.
void LineReader::detect_encoding() {
  append_bytes(file_, undecoded_, kSampleBytes);
  const std::string encoding = encoding_of(undecoded_);
  detected_ = !encoding.empty();
  if (detected_) decoder_ = std::make_unique<TextDecoder>(encoding);
}

void LineReader::log_encoding(Log& log) const {
  if (!decoder_ || decoder_->encoding() == kUtf8) return;
  log.info(text(named(file_.path()), " is read as ", decoder_->encoding(),
                detected_ ? "; if that is wrong, give --encoding" : ""));
}

// Any bytes decode as Windows-1252, so lines that were added in UTF-8 would silently give each name a second spelling.
void LineReader::refuse_utf8_lines() const {
  TextDecoder utf8{std::string{kUtf8}};
  for (std::string_view rest = undecoded_; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (std::string decoded; is_ascii(line) || utf8.append(line, decoded) < line.size()) continue;
    throw InputError{text(named(file_.path()), " is partly ", kWestern, " and partly UTF-8, as in ", in_quotes(line),
                          ". Save the whole file as UTF-8, or name its encoding with --encoding")};
  }
}

bool LineReader::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t had = buffer_.size();
  append_bytes(file_, undecoded_, kChunkBytes);
  if (!decoder_ && !is_ascii(undecoded_)) detect_encoding();
  if (detected_ && decoder_->encoding() == kWestern) refuse_utf8_lines();
  if (decoder_) {
    undecoded_.erase(0, decoder_->append(undecoded_, buffer_));
  } else {
    buffer_ += undecoded_;
    undecoded_.clear();
  }
  if (buffer_.size() == had && !undecoded_.empty()) {
    throw InputError{text(place_in(file_.path(), line_number_ + 1), " is not ", decoder_->encoding(),
                          " text: it is damaged, cut short within a character, or in another encoding. Save the whole "
                          "file as UTF-8, or name its encoding with --encoding")};
  }
  return buffer_.size() > had;
}

std::optional<std::string_view> LineReader::next() {
  if (start_ == buffer_.size() && !fill()) return std::nullopt;
  if (std::exchange(after_carriage_return_, false) && buffer_[start_] == '\n') {
    ++start_;
    return next();
  }
  std::size_t length = 0;
  do {
    const std::string_view rest = std::string_view{buffer_}.substr(start_);
    while (length < rest.size() && rest[length] != '\n' && rest[length] != '\r') ++length;
    if (length > kLongestLine) {
      throw InputError{text(place_in(file_.path(), line_number_ + 1), " is longer than the limit of ",
                            byte_size(kLongestLine), "; is this the right file?")};
    }
  } while (start_ + length == buffer_.size() && fill());

  std::string_view line = std::string_view{buffer_}.substr(start_, length);
  after_carriage_return_ = buffer_[start_ + length] == '\r';
  start_ = std::min(start_ + length + 1, buffer_.size());
  ++line_number_;
  // Concatenated files have byte-order marks in the middle too.
  while (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return line;
}

}  // namespace lockstep
