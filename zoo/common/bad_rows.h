#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

// Counts the rows of one file that were skipped. A few are normal, but many mean that the file was misread.
class BadRows {
 public:
  explicit BadRows(std::filesystem::path file, double max_share = 0.05)
      : file_(std::move(file)), max_share_(max_share) {}

  void add(std::int64_t line, std::string_view fault);
  [[nodiscard]] std::int64_t count() const { return count_; }

  // Logs a warning for each of the first bad rows. Throws InputError instead if too many rows are bad.
  void report(std::int64_t good_rows, Log& log) const;

 private:
  std::filesystem::path file_;
  double max_share_;
  std::vector<std::string> first_faults_;
  std::int64_t count_ = 0;
};

}  // namespace lockstep
