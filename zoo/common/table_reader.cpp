#include "zoo/common/table_reader.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

constexpr std::size_t kSampleLines = 300;
constexpr std::size_t kMaxLinesInCell = 200;

bool is_json(std::string_view line) {
  return line.starts_with("{\"") || line.starts_with("[{") || line == "[" || line == "{";
}

// Tables separated by tabs or bars often use no quoting, and then a quote is an ordinary character.
bool may_be_unquoted(std::span<const std::string_view> lines, const std::string& separator) {
  if (separator != "\t" && separator != "|") return false;
  TableRow row;
  const auto well_quoted = std::ranges::count_if(lines, [&](std::string_view line) {
    row.split(line, separator);
    return !row.has_stray_quote() && (line.starts_with('"') || line.find(separator + '"') != std::string_view::npos);
  });
  return well_quoted * 3 <= std::ssize(lines);
}

// In "user;item,rating", a heading is a known one with another column stuck to it.
void require_one_separator(const std::filesystem::path& path, std::string_view header, const TableLayout& layout,
                           const KnownHeading& known) {
  if (header.find('"') != std::string_view::npos) return;
  for (const std::string& heading : layout.headings) {
    if (known(heading) || heading.find(", ") != std::string::npos) continue;
    for (const std::string_view other : kSeparators) {
      const std::size_t at = heading.find(other);
      if (at == std::string::npos || !known(heading.substr(0, at))) continue;
      throw InputError{text(named(path), ": its header has both ", in_quotes(layout.separator), " and ",
                            in_quotes(other), " between its columns; save it with one kind of separator")};
    }
  }
}

}  // namespace

TableReader::TableReader(const TextFile& file, const KnownHeading& known) : file_(file), lines_(file) {
  while (look_ahead(1) && trimmed(ahead_.front()).empty()) ahead_.pop_front();
  if (ahead_.empty()) throw InputError{text(named(path()), " is empty")};
  if (is_json(trimmed(ahead_.front()))) throw InputError{text(named(path()), " is JSON; save it as a CSV table")};

  look_ahead(kSampleLines);
  const std::vector<std::string_view> sample{ahead_.begin(), ahead_.end()};
  std::optional<TableLayout> layout = find_layout(sample, known);
  if (!layout) {
    throw InputError{text(named(path()), " is not a table: it starts with ", in_quotes(ahead_.front()),
                          ", and no comma, semicolon, tab, '|', '::' or space cuts its lines into columns")};
  }
  layout_ = std::move(*layout);
  uses_quotes_ =
      std::ranges::any_of(sample, [](std::string_view line) { return line.find('"') != std::string_view::npos; });
  if (!layout_.headings.empty()) require_one_separator(path(), sample[layout_.first_row - 1], layout_, known);
  may_be_unquoted_ = may_be_unquoted(sample, layout_.separator);
  for (std::size_t line = 0; line < layout_.first_row; ++line) {
    row_.split(ahead_.front(), layout_.separator);
    title_lines_ += row_.filled() > 0 ? 1 : 0;
    ahead_.pop_front();
  }
  if (!layout_.headings.empty()) --title_lines_;
}

std::vector<std::vector<std::string>> TableReader::preview() const {
  std::vector<std::vector<std::string>> rows;
  TableRow row;
  for (const std::string& line : ahead_) {
    row.split(line, layout_.separator);
    if (row.cells().size() == layout_.width && row.filled() > 0)
      rows.emplace_back(row.cells().begin(), row.cells().end());
  }
  return rows;
}

const TableRow* TableReader::next() {
  while (read_row()) {
    if (row_.filled() > 0 && !std::ranges::equal(row_.cells(), layout_.headings)) return &row_;
  }
  return nullptr;
}

bool TableReader::look_ahead(std::size_t lines) {
  while (ahead_.size() < lines) {
    const std::optional<std::string_view> line = lines_.next();
    if (!line) return false;
    ahead_.emplace_back(*line);
  }
  return true;
}

bool TableReader::read_row() {
  std::optional<std::string_view> line;
  if (ahead_.empty()) {
    line = lines_.next();
    if (!line) return false;
  } else {
    text_ = std::move(ahead_.front());
    ahead_.pop_front();
    line = text_;
  }
  line_ = lines_.line_number() - std::ssize(ahead_);
  row_.split(*line, layout_.separator);
  if (row_.ends_in_open_quote()) {
    text_ = std::string{*line};
    join_quoted_lines();
  }
  return true;
}

// A quoted cell may hold line breaks. But a stray quote must spoil one row only, so unless the following lines close
// it properly, they stay rows of their own.
void TableReader::join_quoted_lines() {
  // In a table that may use no quoting, two lines that each have all their cells are two rows.
  const auto is_whole = [&](std::string_view line) {
    return std::ranges::count(line, layout_.separator.front()) + 1 >= static_cast<std::ptrdiff_t>(layout_.width);
  };
  if (may_be_unquoted_ && is_whole(text_) && look_ahead(1) && is_whole(ahead_.front())) {
    row_.split(text_, layout_.separator);
    return;
  }
  const std::size_t first_length = text_.size();
  for (std::size_t joined_lines = 1;
       joined_lines <= kMaxLinesInCell && text_.size() < LineReader::kLongestLine && look_ahead(joined_lines);
       ++joined_lines) {
    const std::string& line = ahead_[joined_lines - 1];
    text_.append("\n").append(line);
    if (line.find('"') == std::string::npos) continue;
    row_.split(text_, layout_.separator);
    if (!row_.has_stray_quote()) {
      ahead_.erase(ahead_.begin(), ahead_.begin() + static_cast<std::ptrdiff_t>(joined_lines));
      return;
    }
    if (!row_.ends_in_open_quote()) break;
  }
  text_.resize(first_length);
  row_.split(text_, layout_.separator);
}

}  // namespace lockstep
