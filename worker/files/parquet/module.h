// What liblockstep_parquet.so exports. It is loaded only for a Parquet file, so nothing else needs Arrow.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

// Parquet files with the same columns, as one CSV table in UTF-8. Throws std::runtime_error.
class ParquetText {
 public:
  virtual ~ParquetText() = default;

  virtual std::string next() = 0;  // The header, then some whole rows at a time. Empty at the end.
};

// The caller owns the result. Folders below `root` that are named as in month=3 each give a column.
extern "C" [[gnu::visibility("default")]] ParquetText* lockstep_open_parquet(
    const std::filesystem::path& root, const std::vector<std::filesystem::path>& files);

}  // namespace lockstep
