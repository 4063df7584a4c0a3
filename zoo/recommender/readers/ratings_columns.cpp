#include "zoo/recommender/readers/ratings_columns.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/recommender/readers/column_roles.h"

namespace lockstep {
namespace {

using PreviewRows = std::vector<std::vector<std::string>>;

std::optional<double> number_in(std::string_view cell) {
  return cell.find_first_of(", ") == std::string_view::npos ? number_with(cell, '.') : std::nullopt;
}

// Whether the cell is a fraction, a date or a time, and so not an id. NumPy writes whole numbers as 1.37e+02.
bool is_measure(std::string_view cell) {
  if (const auto number = number_in(cell)) return *number != std::floor(*number);
  const bool is_date = cell.size() == 10 && cell[4] == '-' && cell[7] == '-';
  return looks_numeric(cell) && (is_date || cell.find_first_of(",:/") != std::string_view::npos);
}

class ColumnFinder {
 public:
  explicit ColumnFinder(const TableReader& table)
      : table_(table), headings_(table.layout().headings), rows_(table.preview()) {
    // R writes row names under no heading, so every heading stands one cell left of its column.
    if (!headings_.empty() && headings_.size() + 1 == table.layout().width && counts_rows(0)) {
      headings_.insert(headings_.begin(), "");
    }
  }

  [[nodiscard]] std::size_t width() const { return table_.layout().width; }
  [[nodiscard]] bool has_header() const { return !headings_.empty(); }

  [[nodiscard]] InputError column_error(const ColumnRole& role, const std::string& cause) const {
    std::vector<std::string> cells;
    for (const std::string& cell : has_header() || rows_.empty() ? headings_ : rows_.front()) {
      if (cells.size() < 20) cells.push_back(in_quotes(cell));
    }
    return InputError{text(named(table_.path()), ": ", cause, ". Its ", has_header() ? "columns are " : "first row is ",
                           joined(cells), "; say which holds the ", role.noun, " with ", role.flag,
                           has_header() ? ", by name or position from 1" : ", by position from 1")};
  }

  [[nodiscard]] std::optional<std::size_t> find(const ColumnRole& role, const std::string& setting) const {
    if (const auto position = position_in(setting)) {
      if (*position < 1 || *position > width()) throw column_error(role, text("there is no column ", *position));
      return *position - 1;
    }
    std::vector<std::size_t> best;
    std::size_t best_rank = std::string::npos;
    for (std::size_t column = 0; column < std::min(headings_.size(), width()); ++column) {
      const std::string& heading = headings_[column];
      std::optional<std::size_t> match_rank;
      if (setting.empty()) {
        match_rank = role.match_rank(heading);
      } else if (same_name(heading, setting)) {
        match_rank = heading == setting ? 0 : 1;
      }
      if (!match_rank || *match_rank > best_rank) continue;
      if (*match_rank < best_rank) best.clear();
      best_rank = *match_rank;
      best.push_back(column);
    }
    if (best.size() > 1)
      throw column_error(role, text("columns ", best[0] + 1, " and ", best[1] + 1, " could each hold the ", role.noun));
    if (!best.empty()) return best.front();
    if (!setting.empty()) throw column_error(role, "no column is named " + in_quotes(setting));
    return std::nullopt;
  }

  // Without a header, only convention puts the user first and the item second. This checks that a column holds ids.
  void require_ids(const ColumnRole& role, std::size_t column) const {
    const auto refuse = [&](std::string_view what) {
      return column_error(role, text("there is no header, and column ", column + 1, " looks like ", what, ", not ids"));
    };
    const auto measures = std::ranges::count_if(rows_, [&](const auto& row) { return is_measure(row[column]); });
    if (measures * 20 > std::ssize(rows_)) throw refuse("ratings or times");
    if (width() == 2 || rows_.size() < 20) return;
    if (column == 0 && counts_rows(column)) throw refuse("row numbers");
    if (column == 1 && holds_stars(column)) throw refuse("ratings");
  }

  // For tables with no header, such as MovieLens's older files. Finds the one column, other than the ids, that holds
  // dates or numbers too large for ratings.
  [[nodiscard]] std::optional<std::size_t> find_time_by_values(const ColumnPositions& ids) const {
    std::vector<std::size_t> found;
    for (std::size_t column = 0; column < width(); ++column) {
      const auto times = std::ranges::count_if(rows_, [&](const auto& row) {
        const std::string& cell = row[column];
        return number_in(cell) > 1e7 || seconds_of_date(cell, DateOrder::kDayFirst) ||
               seconds_of_date(cell, DateOrder::kMonthFirst);
      });
      if (column != ids.user && column != ids.item && times * 2 > std::ssize(rows_)) found.push_back(column);
    }
    return found.size() == 1 ? std::optional{found.front()} : std::nullopt;
  }

  // In "4,5,7,30" under "rating,user,item", a decimal comma has moved the cells after it.
  void require_unmoved(const ColumnRole& role, std::size_t column, const ColumnPositions& all) const {
    if (!has_header() || headings_.size() >= width()) return;
    const auto longer = std::ranges::count_if(rows_, [](const auto& row) { return !row.back().empty(); });
    const std::size_t ids_before = (all.user < column ? 1 : 0) + (all.item < column ? 1 : 0);
    if (longer * 2 <= std::ssize(rows_) || ids_before == column) return;
    throw InputError{text(named(table_.path()), ": its rows have ", width(), " cells under ", headings_.size(),
                          " headings, perhaps from decimal commas without quotes. Say which cell holds the ", role.noun,
                          " with ", role.flag, ", by position from 1")};
  }

 private:
  [[nodiscard]] bool counts_rows(std::size_t column) const {
    for (std::size_t row = 1; row < rows_.size(); ++row) {
      const auto before = position_in(rows_[row - 1][column]);
      if (!before || position_in(rows_[row][column]) != *before + 1) return false;
    }
    return rows_.size() > 1;
  }

  // Whether the column holds each of 1 to 5, and nothing else.
  [[nodiscard]] bool holds_stars(std::size_t column) const {
    std::set<double> values;
    for (const std::vector<std::string>& row : rows_) values.insert(number_in(row[column]).value_or(0));
    return values == std::set<double>{1, 2, 3, 4, 5};
  }

  const TableReader& table_;
  std::vector<std::string> headings_;
  PreviewRows rows_;
};

}  // namespace

KnownHeading ratings_headings(const RatingsColumns& wanted) {
  return [wanted, user = user_role(), item = item_role()](std::string_view cell) {
    return is_named_by(cell, wanted.user) || is_named_by(cell, wanted.item) || user.match_rank(cell) ||
           item.match_rank(cell);
  };
}

ColumnPositions find_columns(const TableReader& table, const RatingsColumns& wanted, Log& log) {
  const ColumnFinder finder{table};
  std::optional<std::size_t> user = finder.find(user_role(), wanted.user);
  std::optional<std::size_t> item = finder.find(item_role(), wanted.item);
  if (finder.width() == 2 && user && !item) item = 1 - *user;
  if (finder.width() == 2 && item && !user) user = 1 - *item;

  if (!finder.has_header() && !user && !item) {
    finder.require_ids(user_role(), user.emplace(0));
    finder.require_ids(item_role(), item.emplace(1));
    log.info(text(named(table.path()), " has no header, so column 1 is taken for the user and column 2 for the item; ",
                  "--user-column and --item-column change that"));
  }
  if (!user && !item) {
    throw InputError{
        text(finder.column_error(user_role(), "no heading is known").what(), ", and the item with --item-column")};
  }
  if (!user) throw finder.column_error(user_role(), "no column is known to hold the user");
  if (!item) throw finder.column_error(item_role(), "no column is known to hold the item");
  if (*user == *item)
    throw finder.column_error(wanted.item.empty() || !wanted.user.empty() ? item_role() : user_role(),
                              text("column ", *user + 1, " would be both user and item"));

  ColumnPositions found{*user, *item};
  if (!position_in(wanted.user)) finder.require_unmoved(user_role(), found.user, found);
  if (!position_in(wanted.item)) finder.require_unmoved(item_role(), found.item, found);
  if (!wanted.time) return found;

  found.time = finder.find(time_role(), *wanted.time);
  if (!found.time && !finder.has_header()) found.time = finder.find_time_by_values(found);
  if (!found.time || found.time == user || found.time == item) {
    throw finder.column_error(time_role(), "--split needs to know when each row happened");
  }
  if (finder.has_header() && !position_in(*wanted.time)) finder.require_unmoved(time_role(), *found.time, found);
  return found;
}

}  // namespace lockstep
