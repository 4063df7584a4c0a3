// Parses the cells of a table: missing values, ids, numbers and dates, as people and their tools write them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

bool is_missing(std::string_view cell);  // Empty, a mark such as NA, or a spreadsheet's error.

// Whether a spreadsheet has rounded a long number, as in 9.78031E+12. Different ids would then read as one.
bool is_rounded_number(std::string_view cell);

// pandas writes a column's whole numbers as 12.0 once one cell is missing, so two files may spell one id both ways.
std::string_view without_point_zero(std::string_view id);

// A finite number. `decimal_mark` is '.' or ','. Thousands may be grouped, and a currency or percent sign is ignored.
std::optional<double> number_with(std::string_view cell, char decimal_mark);

// Finds the decimal mark with which more cells parse as numbers. If neither mark wins, as with 1,234, `in_doubt` is a
// cell whose value depends on the choice.
struct DecimalMark {
  char mark = '.';
  std::string in_doubt;
};
DecimalMark decimal_mark_of(std::span<const std::string> cells);

enum class DateOrder : std::uint8_t { kUnknown, kDayFirst, kMonthFirst, kYearFirst };

// Seconds since 1970 of a date, with or without a time of day and a zone. `order` matters only to a date that has
// neither a month's name nor a full year first. If it is unknown, 31.01.2024 is read, and 31/01/2024 is not.
std::optional<double> seconds_of_date(std::string_view cell, DateOrder order);

}  // namespace lockstep
