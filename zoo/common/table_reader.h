// Streams the rows of a delimited table, such as a CSV file. docs/reference/data.md lists the forms that it accepts.
#pragma once

#include <deque>

#include "worker/files/line_reader.h"
#include "zoo/common/table_layout.h"

namespace lockstep {

// Throws InputError if the file is not a table.
class TableReader {
 public:
  TableReader(const TextFile& file, const KnownHeading& known);

  [[nodiscard]] const TextFile& file() const { return file_; }
  [[nodiscard]] const std::filesystem::path& path() const { return file_.path; }
  [[nodiscard]] const TableLayout& layout() const { return layout_; }
  [[nodiscard]] std::int64_t title_lines() const { return title_lines_; }  // How many were skipped above the table.

  // The first rows, for recognising columns. Call it before next(), which still returns these rows.
  [[nodiscard]] std::vector<std::vector<std::string>> preview() const;

  // The row is valid until the next call, and null at the end. Skips empty rows and repeats of the header.
  const TableRow* next();
  [[nodiscard]] std::int64_t line() const { return line_; }  // The line on which the last returned row starts.

  [[nodiscard]] bool uses_quotes() const { return uses_quotes_; }  // In its first lines.
  void log_encoding(Log& log) const { lines_.log_encoding(log); }

 private:
  bool look_ahead(std::size_t lines);
  bool read_row();
  void join_quoted_lines();

  TextFile file_;
  LineReader lines_;
  std::deque<std::string> ahead_;  // Lines that were read from the file but not yet returned.
  TableLayout layout_;
  bool may_be_unquoted_ = false;
  bool uses_quotes_ = false;
  std::int64_t title_lines_ = 0;
  std::string text_;
  TableRow row_;
  std::int64_t line_ = 0;
};

}  // namespace lockstep
