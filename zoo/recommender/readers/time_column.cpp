#include "zoo/recommender/readers/time_column.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

// Reads until a date with a day past the 12th shows whether the day or the month comes first.
DateOrder order_shown_by(TableReader table, std::size_t column) {
  std::string in_doubt;
  while (const TableRow* row = table.next()) {
    if (column >= row->cells().size() || seconds_of_date(row->cells()[column], DateOrder::kUnknown)) continue;
    const std::string_view cell = row->cells()[column];
    const std::optional<double> day_first = seconds_of_date(cell, DateOrder::kDayFirst);
    const std::optional<double> month_first = seconds_of_date(cell, DateOrder::kMonthFirst);
    if (day_first.has_value() != month_first.has_value()) {
      return day_first ? DateOrder::kDayFirst : DateOrder::kMonthFirst;
    }
    if (day_first != month_first && in_doubt.empty()) {
      in_doubt = text(place_in(table.path(), table.line()), ": the date ", in_quotes(cell));
    }
  }
  if (in_doubt.empty()) return DateOrder::kDayFirst;
  throw InputError{text(in_doubt, " may start with the day or the month, and no other row tells. Say which with ",
                        "--date-order dmy or --date-order mdy")};
}

}  // namespace

TimeColumn::TimeColumn(const TableReader& table, std::size_t column, const KnownHeading& known, DateOrder order)
    : order_(order) {
  std::vector<std::string> cells;
  for (std::vector<std::string>& row : table.preview()) cells.push_back(std::move(row[column]));
  const auto dates_by = [&](DateOrder tried) {
    return std::ranges::count_if(cells, [&](const auto& cell) { return seconds_of_date(cell, tried).has_value(); });
  };
  decimal_mark_ = decimal_mark_of(cells).mark;
  const auto numbers =
      std::ranges::count_if(cells, [&](const auto& cell) { return number_with(cell, decimal_mark_).has_value(); });
  const auto dates = std::max({dates_by(order), dates_by(DateOrder::kDayFirst), dates_by(DateOrder::kMonthFirst)});
  dates_ = dates > numbers;
  if (dates_ && order == DateOrder::kUnknown && dates_by(order) < dates) {
    order_ = order_shown_by(TableReader{table.file(), known}, column);
  }
}

std::optional<double> TimeColumn::time_of(std::string_view cell) const {
  if (dates_) return seconds_of_date(cell, order_);
  return is_rounded_number(cell) ? std::nullopt : number_with(cell, decimal_mark_);
}

}  // namespace lockstep
