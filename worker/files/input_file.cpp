#include "worker/files/input_file.h"

#include <zlib.h>

#include <array>
#include <cerrno>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/parquet_file.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

struct BadFormat {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::array kBadFormats{
    BadFormat{257, "ustar\0"sv, "a tar archive", "unpack it with `tar xf` and name what comes out"},
    BadFormat{257, "ustar  \0"sv, "a tar archive", "unpack it with `tar xf` and name what comes out"},
    BadFormat{0, "PK\3\4", "a zip archive, or a spreadsheet", "unpack it with `unzip`, or save the sheet as CSV"},
    BadFormat{4, "1AY&SY", "compressed with bzip2", "unpack it with `bunzip2`"},
    BadFormat{0, "\3757zXZ", "compressed with xz", "unpack it with `unxz`"},
    BadFormat{0, "\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it with `unzstd`"},
    BadFormat{0, "\x1f\x8b\x08", "gzipped twice", "unpack it once with `gunzip`"},
    BadFormat{0, "version https://git-lfs", "a Git LFS pointer", "fetch the data with `git lfs pull`"},
    BadFormat{0, "<!DOCTYPE html", "a web page", "download the data itself"},
};

}  // namespace

void InputFile::Close::operator()(gzFile_s* file) const noexcept { gzclose_r(file); }

void InputFile::Close::operator()(ParquetFile* file) const noexcept { delete file; }

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  if (is_folder(path_)) {
    open_parquet();
    return;
  }
  file_.reset(gzopen(path_.c_str(), "rbe"));
  if (!file_) {
    const std::string cause = std::generic_category().message(errno);
    throw InputError{text("cannot read ", named(path_), ": ", cause)};
  }
  gzbuffer(file_.get(), 1 << 17);
  read_head();
  if (head().starts_with("PAR1\x15")) {
    open_parquet();
    return;
  }
  for (const BadFormat& format : kBadFormats) {
    if (head().size() > format.offset && head().substr(format.offset).starts_with(format.magic)) {
      throw InputError{text(named(path_), " is ", format.what, "; ", format.remedy)};
    }
  }
}

void InputFile::open_parquet() {
  parquet_.reset(new ParquetFile{path_});
  read_head();
}

void InputFile::read_head() {
  head_.resize(512);
  head_.resize(read_past_head(head_));
}

std::size_t InputFile::read(std::span<char> into) {
  const std::size_t from_head = head_.copy(into.data(), into.size(), head_read_);
  head_read_ += from_head;
  return from_head + read_past_head(into.subspan(from_head));
}

std::size_t InputFile::read_past_head(std::span<char> into) {
  if (parquet_) return parquet_->read(into);
  const std::size_t count = gzfread(into.data(), 1, into.size(), file_.get());
  const int cause = errno;
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_OK) return count;
  if (status == Z_ERRNO) {
    throw InputError{text("cannot read ", named(path_), ": ", std::generic_category().message(cause))};
  }
  throw InputError{text(named(path_), " is a gzip file that is ", status == Z_BUF_ERROR ? "cut short" : "damaged",
                        "; download or copy it again")};
}

}  // namespace lockstep
