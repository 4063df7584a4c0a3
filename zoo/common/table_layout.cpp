#include "zoo/common/table_layout.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace lockstep {
namespace {

constexpr std::size_t kMaxRowsAbove = 50;

struct SplitRow {
  std::size_t line = 0;
  std::vector<std::string> cells;
  std::size_t filled = 0;
  std::size_t numeric = 0;
};

// The first lines, split by one candidate separator.
struct SplitLines {
  std::string_view separator;
  std::vector<SplitRow> rows;  // Without the empty ones.
  std::size_t width = 0;       // The most common row width, not counting widths below 2.
  std::size_t agreeing = 0;    // How many rows have that width.
};

SplitLines split_lines(std::span<const std::string_view> lines, std::string_view separator) {
  SplitLines sample{separator};
  std::map<std::size_t, std::size_t> rows_of_width;
  TableRow row;
  bool in_cell = false;  // True on the later lines of a quoted cell, which say nothing about the layout.
  for (std::size_t line = 0; line < lines.size(); ++line) {
    if (in_cell) {
      in_cell = std::ranges::count(lines[line], '"') % 2 == 0;
      continue;
    }
    std::string text{lines[line]};
    row.split(text, separator);
    if (row.ends_in_open_quote()) {
      const auto later = lines.subspan(line + 1);
      const auto closing =
          std::ranges::find_if(later, [](std::string_view next) { return std::ranges::count(next, '"') % 2 == 1; });
      std::string whole = closing == later.end() ? text : text + std::string{*closing};
      row.split(whole, separator);
      in_cell = !row.has_stray_quote();
      if (in_cell) text = whole;
      row.split(text, separator);
    }
    if (row.filled() == 0) continue;
    sample.rows.push_back({line,
                           {row.cells().begin(), row.cells().end()},
                           row.filled(),
                           static_cast<std::size_t>(std::ranges::count_if(row.cells(), looks_numeric))});
    const std::size_t width = row.cells().size();
    if (width >= 2 && ++rows_of_width[width] >= sample.agreeing) {
      sample.agreeing = rows_of_width[width];
      sample.width = width;
    }
  }
  return sample;
}

// Whether this is the separator that the header was written with.
bool has_full_header(const SplitLines& sample, const KnownHeading& known) {
  return std::ranges::any_of(std::span{sample.rows}.first(std::min(sample.rows.size(), kMaxRowsAbove)),
                             [&](const SplitRow& row) {
                               return row.cells.size() == sample.width && row.filled >= 2 && row.numeric == 0 &&
                                      std::ranges::any_of(row.cells, known);
                             });
}

// Among the separators that give a steady row width, prefers the header's, since cells may hold lists. Next is one that
// cells rarely hold. Last is the one that gives most columns: in "1;2;4,5" the comma is a decimal mark.
SplitLines best_split(std::span<const std::string_view> lines, const KnownHeading& known) {
  std::vector<SplitLines> samples;
  std::size_t most_agreeing = 0;
  for (const std::string_view separator : kSeparators) {
    samples.push_back(split_lines(lines, separator));
    most_agreeing = std::max(most_agreeing, samples.back().agreeing);
  }
  SplitLines best;
  std::tuple<bool, bool, std::size_t> best_merit;
  for (SplitLines& sample : samples) {
    if (sample.agreeing * 3 < most_agreeing * 2 || sample.width == 0) continue;
    const bool is_rare = (sample.separator == "\t" || sample.separator == "::") && sample.width >= 3;
    const std::tuple merit{has_full_header(sample, known), is_rare, sample.width};
    if (merit <= best_merit) continue;
    best_merit = merit;
    best = std::move(sample);
  }
  // Blanks must win by a wide margin, because many cells contain spaces.
  SplitLines blanks = split_lines(lines, kBlanks);
  if (blanks.agreeing > 2 * best.agreeing) return blanks;
  return best;
}

std::optional<std::size_t> header_by_names(const SplitLines& sample, const KnownHeading& known) {
  const auto names_in = [&](std::size_t row) {
    return row < sample.rows.size() ? std::ranges::count_if(sample.rows[row].cells, known) : 0;
  };
  const std::size_t searched = std::min(sample.rows.size(), kMaxRowsAbove);
  for (std::size_t row = 0; row < searched; ++row) {
    // If the next row has as many known names, they are values, as in a column that says "movie" or "book".
    const bool ends_names =
        row + 1 < sample.rows.size() ? names_in(row + 1) < names_in(row) : sample.rows[row].numeric == 0;
    if (names_in(row) >= 2 && ends_names) return row;
  }
  // A single known name could be a word of the title, or a value. So its row must also be full, and precede all data.
  for (std::size_t row = 0; row < searched; ++row) {
    const SplitRow& candidate = sample.rows[row];
    if (candidate.filled < std::max<std::size_t>(2, sample.width - 1)) continue;
    if (candidate.numeric > 0 || names_in(row + 1) > 0) break;
    if (names_in(row) == 1) return row;
  }
  return std::nullopt;
}

// A row of words above a column of numbers is a header, whatever the words are.
std::optional<std::size_t> header_by_numbers(const SplitLines& sample) {
  const auto with_numbers = std::ranges::count_if(sample.rows, [](const SplitRow& row) { return row.numeric > 0; });
  std::optional<std::size_t> header;
  std::size_t row = 0;
  for (; row < std::min(sample.rows.size(), kMaxRowsAbove); ++row) {
    const SplitRow& candidate = sample.rows[row];
    if (candidate.filled < 2 || candidate.cells.size() + 1 < sample.width) continue;
    if (candidate.numeric > 0 && candidate.cells.size() == sample.width) break;
    if (candidate.numeric == 0) header = row;
  }
  const std::size_t below = sample.rows.size() - row;
  if (below == 0 || static_cast<std::size_t>(with_numbers) * 10 < below * 9) return std::nullopt;
  return header;
}

}  // namespace

std::optional<TableLayout> find_layout(std::span<const std::string_view> lines, const KnownHeading& known) {
  const SplitLines sample = best_split(lines, known);
  if (sample.width < 2) return std::nullopt;
  TableLayout layout{.separator = std::string{sample.separator}, .width = sample.width};

  std::optional<std::size_t> header = header_by_names(sample, known);
  if (!header) header = header_by_numbers(sample);
  if (header) {
    layout.headings = sample.rows[*header].cells;
    layout.first_row = sample.rows[*header].line + 1;
    return layout;
  }
  const auto first = std::ranges::find_if(sample.rows, [&](const SplitRow& row) {
    return row.cells.size() == sample.width && row.filled >= 2 &&
           (row.numeric > 0 || !row.cells.front().starts_with('#'));
  });
  if (first != sample.rows.end()) layout.first_row = first->line;
  return layout;
}

}  // namespace lockstep
