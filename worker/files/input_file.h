#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct gzFile_s;

namespace lockstep {

class ParquetFile;

// A user's file as a stream of bytes, gzipped or not. A Parquet file, or a folder of them, comes as CSV. Throws
// InputError if it is unreadable or damaged, or if it is an archive that must be unpacked first.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[nodiscard]] bool is_parquet() const { return parquet_ != nullptr; }

  // The first few hundred bytes, to recognise a format by. `read` still gives them.
  [[nodiscard]] std::string_view head() const { return head_; }

  // Fills `into`, or less of it if the file ends.
  std::size_t read(std::span<char> into);

 private:
  struct Close {
    void operator()(gzFile_s* file) const noexcept;
    void operator()(ParquetFile* file) const noexcept;
  };

  void open_parquet();
  void read_head();
  std::size_t read_past_head(std::span<char> into);

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
  std::unique_ptr<ParquetFile, Close> parquet_;
  std::string head_;
  std::size_t head_read_ = 0;
};

}  // namespace lockstep
