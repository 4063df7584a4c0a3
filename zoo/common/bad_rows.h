#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

// The rows of one file that had to be left out. A few are a fact of life; many mean that the file was misread.
class BadRows {
 public:
  explicit BadRows(std::filesystem::path file, double max_share = 0.05)
      : file_(std::move(file)), max_share_(max_share) {}

  void add(std::int64_t line, std::string_view fault);
  [[nodiscard]] std::int64_t count() const { return count_; }

  // Names the first of them in warnings. Throws InputError instead if there are too many.
  void report(std::int64_t good_rows, Log& log) const;

 private:
  std::filesystem::path file_;
  double max_share_;
  std::vector<std::string> first_faults_;
  std::int64_t count_ = 0;
};

}  // namespace lockstep
