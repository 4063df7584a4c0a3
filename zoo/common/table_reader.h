// Streams the rows of a delimited table as people save them. docs/reference/data.md lists the forms.
#pragma once

#include <deque>

#include "worker/files/line_reader.h"
#include "zoo/common/table_layout.h"

namespace lockstep {

// Throws InputError if the file is not a table.
class TableReader {
 public:
  TableReader(const std::filesystem::path& path, const KnownHeading& known);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const TableLayout& layout() const { return layout_; }
  [[nodiscard]] std::int64_t title_lines() const { return title_lines_; }  // Passed over, above the table.

  // The first rows, for telling columns apart. Only before the first `next`, which still gives them.
  [[nodiscard]] std::vector<std::vector<std::string>> preview() const;

  // Valid until the next call; null at the end. Passes over empty rows and repeats of the header.
  const TableRow* next();
  [[nodiscard]] std::int64_t line() const { return line_; }  // Where that row starts.

 private:
  bool look_ahead(std::size_t lines);
  bool read_row();
  void join_quoted_lines();

  std::filesystem::path path_;
  LineReader lines_;
  std::deque<std::string> ahead_;  // Read from the file, and not yet given out.
  TableLayout layout_;
  bool may_quote_nothing_ = false;
  std::int64_t title_lines_ = 0;
  std::string text_;
  TableRow row_;
  std::int64_t line_ = 0;
};

}  // namespace lockstep
