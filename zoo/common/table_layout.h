// Detects a table's separator, header and title lines from its first lines.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>

#include "zoo/common/table_row.h"

namespace lockstep {

inline constexpr auto kSeparators = std::to_array<std::string_view>({"\t", "::", ";", "|", ","});

// Whether a cell is a heading that the caller would recognise.
using KnownHeading = std::function<bool(std::string_view)>;

struct TableLayout {
  std::string separator;
  std::vector<std::string> headings;  // Empty without a header.
  std::size_t width = 0;              // The most common number of cells in a row.
  std::size_t first_row = 0;          // Index of the first line below the title and the header.
};

// Returns none if no separator splits the lines into two or more columns.
std::optional<TableLayout> find_layout(std::span<const std::string_view> lines, const KnownHeading& known);

}  // namespace lockstep
