#include "worker/files/line_reader.h"

#include <iconv.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr int kMaxStrayZeros = 2;
constexpr std::size_t kChunkBytes = 1 << 16;

// Without a byte-order mark, UTF-16 is recognised by its ASCII characters, whose upper byte is zero.
const char* wide_encoding(std::string_view head) {
  if (head.starts_with("\xff\xfe\0\0"sv)) return "UTF-32LE";
  if (head.starts_with("\0\0\xfe\xff"sv)) return "UTF-32BE";
  if (head.starts_with("\xff\xfe")) return "UTF-16LE";
  if (head.starts_with("\xfe\xff")) return "UTF-16BE";
  std::size_t even_zeros = 0;
  std::size_t odd_zeros = 0;
  for (std::size_t i = 0; i < head.size(); ++i) (i % 2 == 0 ? even_zeros : odd_zeros) += head[i] == 0 ? 1 : 0;
  if (odd_zeros > head.size() / 4 && even_zeros * 8 < odd_zeros) return "UTF-16LE";
  if (even_zeros > head.size() / 4 && odd_zeros * 8 < even_zeros) return "UTF-16BE";
  return nullptr;
}

void append_chunk(InputFile& file, std::string& to) {
  const std::size_t had = to.size();
  to.resize(had + kChunkBytes);
  to.resize(had + file.read(std::span{to}.subspan(had)));
}

}  // namespace

class LineReader::Recoder {
 public:
  explicit Recoder(const char* encoding) : handle_(iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<std::intptr_t>(handle_) == -1) {
      throw InputError{text("this system cannot decode ", encoding, " text; save the file as UTF-8")};
    }
  }
  Recoder(const Recoder&) = delete;
  Recoder& operator=(const Recoder&) = delete;
  ~Recoder() { iconv_close(handle_); }

  // Appends UTF-8 up to the first character that is invalid or incomplete. Returns how many bytes it took.
  std::size_t append(std::string_view from, std::string& to) {
    const std::size_t had = to.size();
    std::size_t capacity = 3 * from.size();
    to.resize(had + capacity);
    char* source = const_cast<char*>(from.data());  // iconv does not write through it.
    char* target = to.data() + had;
    std::size_t left = from.size();
    iconv(handle_, &source, &left, &target, &capacity);
    to.resize(to.size() - capacity);
    return from.size() - left;
  }

 private:
  iconv_t handle_;
};

std::string place_in(const std::filesystem::path& path, std::int64_t line) {
  return text(named(path), ", line ", line);
}

LineReader::LineReader(const std::filesystem::path& path) : file_(path) {
  if (const char* encoding = wide_encoding(file_.head())) {
    wide_ = std::make_unique<Recoder>(encoding);
  } else if (std::ranges::count(file_.head(), '\0') > kMaxStrayZeros) {
    throw InputError{text(named(path), " is not a text file")};
  }
}

LineReader::~LineReader() = default;

bool LineReader::fill() {
  buffer_.erase(0, std::exchange(start_, 0));
  const std::size_t had = buffer_.size();
  if (!wide_) {
    append_chunk(file_, buffer_);
    return buffer_.size() > had;
  }
  append_chunk(file_, undecoded_);
  undecoded_.erase(0, wide_->append(undecoded_, buffer_));
  if (buffer_.size() == had && !undecoded_.empty()) {
    throw InputError{text(place_in(file_.path(), line_number_ + 1),
                          ": the text is damaged or cut short within a character; save the file again, as UTF-8")};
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
  unsigned char all_bits = 0;
  do {
    const std::string_view rest = std::string_view{buffer_}.substr(start_);
    for (; length < rest.size() && rest[length] != '\n' && rest[length] != '\r'; ++length) {
      all_bits |= static_cast<unsigned char>(rest[length]);
    }
    if (length > kLongestLine) {
      throw InputError{text(place_in(file_.path(), line_number_ + 1), " is longer than the limit of ",
                            byte_size(kLongestLine), "; is this the right file?")};
    }
  } while (start_ + length == buffer_.size() && fill());

  const std::string_view line = std::string_view{buffer_}.substr(start_, length);
  after_carriage_return_ = buffer_[start_ + length] == '\r';
  start_ = std::min(start_ + length + 1, buffer_.size());
  ++line_number_;
  return all_bits < 0x80 ? line : as_utf8(line);
}

std::string_view LineReader::as_utf8(std::string_view line) {
  // Concatenated files have byte-order marks in the middle too.
  while (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  const auto decodes = [&](Recoder& recoder) {
    recoded_.clear();
    return recoder.append(line, recoded_) == line.size();
  };
  if (!utf8_check_) utf8_check_ = std::make_unique<Recoder>("UTF-8");
  if (decodes(*utf8_check_)) return line;
  // Windows-1252 leaves five bytes undefined; Latin-1 takes any.
  for (const char* encoding : {"WINDOWS-1252", "ISO-8859-1"}) {
    if (Recoder legacy{encoding}; decodes(legacy)) break;
  }
  return recoded_;
}

}  // namespace lockstep
