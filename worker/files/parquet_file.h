#pragma once

#include <memory>
#include <span>

#include "worker/files/parquet/module.h"

namespace lockstep {

// Those in a folder and the folders below it, sorted, without the hidden ones that writers leave.
std::vector<std::filesystem::path> parquet_files_in(const std::filesystem::path& folder);

// A Parquet file, or a folder of one table's parts, read as the bytes of a CSV table. Throws InputError, which says
// what to install if Arrow is missing.
class ParquetFile {
 public:
  explicit ParquetFile(const std::filesystem::path& path);

  std::size_t read(std::span<char> into);  // Fills it, or less of it at the end.

 private:
  std::unique_ptr<ParquetText> text_;
  std::string rows_;
  std::size_t taken_ = 0;
};

}  // namespace lockstep
