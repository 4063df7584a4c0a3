#include "zoo/common/table_row.h"

#include <algorithm>
#include <charconv>

#include "worker/files/folder.h"

namespace lockstep {
namespace {

constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool at_separator(std::string_view rest, std::string_view separator) {
  return rest.empty() || (separator == kBlanks ? is_blank(rest.front()) : rest.starts_with(separator));
}

// Cells are short, so a plain loop beats a call to memchr.
std::size_t cell_length(std::string_view rest, std::string_view separator) {
  if (separator == kBlanks) return std::min(rest.find_first_of(" \t"), rest.size());
  if (separator.size() > 1) return std::min(rest.find(separator), rest.size());
  return static_cast<std::size_t>(std::find(rest.begin(), rest.end(), separator.front()) - rest.begin());
}

void skip_padding(std::string_view& rest, std::string_view separator) {
  while (!rest.empty() && is_blank(rest.front()) && (rest.front() == ' ' || separator != "\t")) rest.remove_prefix(1);
}

}  // namespace

void TableRow::split(std::string_view text, std::string_view separator) {
  cells_.clear();
  unescaped_.clear();
  stray_quote_ = open_quote_ = false;
  // Cells point into it, so it must not move.
  if (unescaped_.capacity() < text.size()) unescaped_.reserve(text.size());

  std::string_view rest = separator == kBlanks ? trimmed(text) : text;
  while (true) {
    skip_padding(rest, separator);
    if (!rest.starts_with('"') || !take_quoted(rest, separator)) {
      const std::size_t length = cell_length(rest, separator);
      cells_.push_back(trimmed(rest.substr(0, length)));
      rest.remove_prefix(length);
    }
    if (rest.empty()) return;
    rest.remove_prefix(separator.size());
  }
}

bool TableRow::take_quoted(std::string_view& rest, std::string_view separator) {
  const std::size_t start = unescaped_.size();
  std::size_t at = 1;
  for (; at < rest.size(); ++at) {
    if (rest[at] == '"') {
      if (!rest.substr(at + 1).starts_with('"')) break;
      ++at;
    }
    unescaped_ += rest[at];
  }
  const bool closed = at < rest.size();
  std::string_view after = closed ? rest.substr(at + 1) : "";
  if (separator != kBlanks) skip_padding(after, separator);
  if (!closed || !at_separator(after, separator)) {
    open_quote_ = open_quote_ || (!closed && !stray_quote_);
    stray_quote_ = true;
    unescaped_.resize(start);
    return false;
  }
  cells_.push_back(trimmed(std::string_view{unescaped_}.substr(start)));
  rest = after;
  return true;
}

std::size_t TableRow::filled() const {
  return static_cast<std::size_t>(std::ranges::count_if(cells_, [](std::string_view cell) { return !cell.empty(); }));
}

bool TableRow::has_cells_past(std::size_t width) const {
  for (std::size_t at = width; at < cells_.size(); ++at) {
    if (!cells_[at].empty()) return true;
  }
  return false;
}

std::string_view trimmed(std::string_view cell) {
  while (!cell.empty() && (is_blank(cell.front()) || cell.starts_with(kNoBreakSpace))) {
    cell.remove_prefix(is_blank(cell.front()) ? 1 : kNoBreakSpace.size());
  }
  while (cell.ends_with('\0')) cell.remove_suffix(1);  // Fixed-width exports pad with zero bytes.
  while (!cell.empty() && (is_blank(cell.back()) || cell.ends_with(kNoBreakSpace))) {
    cell.remove_suffix(is_blank(cell.back()) ? 1 : kNoBreakSpace.size());
  }
  return cell;
}

bool looks_numeric(std::string_view cell) {
  return cell.find_first_not_of("0123456789+-.,:/ eETZ") == std::string_view::npos &&
         std::ranges::any_of(cell, is_digit) && cell.find_first_of("eETZ") != 0;
}

std::string plain_name(std::string_view heading) {
  std::string name = lower_case(std::string{heading});
  std::erase_if(name, [](char letter) {
    return !is_digit(letter) && (letter < 'a' || letter > 'z') && static_cast<unsigned char>(letter) < 0x80;
  });
  return name;
}

bool same_name(std::string_view heading, std::string_view setting) {
  return heading == setting || (!plain_name(setting).empty() && plain_name(heading) == plain_name(setting));
}

std::optional<std::size_t> position_in(std::string_view setting) {
  std::size_t position = 0;
  const auto [end, problem] = std::from_chars(setting.data(), setting.data() + setting.size(), position);
  return problem == std::errc{} && end == setting.data() + setting.size() ? std::optional{position} : std::nullopt;
}

bool is_named_by(std::string_view heading, std::string_view setting) {
  return !setting.empty() && !position_in(setting) && same_name(heading, setting);
}

}  // namespace lockstep
