#include "zoo/speech/readers/mp3_length.h"

#include <mpg123.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {
namespace {

// These callbacks buffer the file, because libmpg123's own reader makes two system calls for each frame.
ssize_t read_from(void* file, void* into, std::size_t bytes) {
  return static_cast<std::filebuf*>(file)->sgetn(static_cast<char*>(into), static_cast<std::streamsize>(bytes));
}

off_t seek_in(void* file, off_t offset, int whence) {
  const auto from = whence == SEEK_SET ? std::ios::beg : whence == SEEK_CUR ? std::ios::cur : std::ios::end;
  return static_cast<std::filebuf*>(file)->pubseekoff(offset, from);
}

}  // namespace

// The Xing or Info tag is in the first frame, which follows any ID3 block.
bool mp3_states_its_length(const std::filesystem::path& path) {
  constexpr std::streamoff kId3Header = 10;
  std::ifstream file{path, std::ios::binary};
  std::string head(64, '\0');
  file.read(head.data(), std::ssize(head));
  if (head.starts_with("ID3")) {
    std::streamoff size = 0;
    for (const char seven_bits : head.substr(6, 4)) size = (size << 7) | (seven_bits & 0x7f);
    file.seekg(kId3Header + size).read(head.data(), std::ssize(head));
  }
  return head.find("Xing") != std::string::npos || head.find("Info") != std::string::npos;
}

std::int64_t count_mp3_samples(const std::filesystem::path& path) {
  std::vector<char> buffer(1 << 16);
  std::filebuf file;
  file.pubsetbuf(buffer.data(), std::ssize(buffer));
  const std::unique_ptr<mpg123_handle, decltype(&mpg123_delete)> stream{mpg123_new(nullptr, nullptr), mpg123_delete};
  if (!stream) throw std::bad_alloc{};
  const bool scanned = file.open(path, std::ios::in | std::ios::binary) != nullptr &&
                       mpg123_param(stream.get(), MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_SKIP_ID3V2, 0) == MPG123_OK &&
                       mpg123_replace_reader_handle(stream.get(), read_from, seek_in, nullptr) == MPG123_OK &&
                       mpg123_open_handle(stream.get(), &file) == MPG123_OK && mpg123_scan(stream.get()) == MPG123_OK;
  return scanned ? std::max<std::int64_t>(0, mpg123_length(stream.get())) : 0;
}

}  // namespace lockstep
