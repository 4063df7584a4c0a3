#include "worker/input/ratings_columns.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string_view>;
using Rows = std::vector<std::vector<std::string>>;

struct Side {
  std::string_view noun;
  std::string_view flag;
  std::vector<Words> synonyms;  // The likeliest kind first.

  // 0 for the surest kind of heading, more for less sure ones: "movieId" beats "movie title" and "category item".
  [[nodiscard]] std::optional<std::size_t> doubt(std::string_view heading) const {
    // RecBole writes "user_id:token".
    const std::string name = plain_name(heading.substr(0, heading.find(":token")));
    std::size_t level = 0;
    for (const Words& kind : synonyms) {
      for (const Words& endings : {Words{"id", "ids", "idx", "index", "key", "no", "nr", "number", "code"},
                                   Words{"", "s"}, Words{"name", "title"}}) {
        for (const std::string_view word : kind) {
          if (name.starts_with(word) && std::ranges::count(endings, name.substr(word.size())) > 0) return level;
          if (level == 0 && name.starts_with("id") && name.substr(2) == word) return level;
        }
        ++level;
      }
    }
    return std::nullopt;
  }
};

Side user_side() {
  return {"user",
          "--user-column",
          {{"user", "customer", "cust", "reviewer", "visitor", "member", "client", "person", "buyer", "listener",
            "player", "uid"},
           {"account", "profile", "session", "playlist"}}};
}

Side item_side() {
  return {"item",
          "--item-column",
          {{"item",     "movie",  "film", "product", "book",    "song", "track", "game", "article", "anime", "video",
            "business", "recipe", "joke", "news",    "content", "asin", "isbn",  "sku",  "stock",   "iid"},
           {"artist", "album", "app", "title"}}};
}

template <class Number>
std::optional<Number> number_in(std::string_view cell) {
  Number number{};
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  return problem == std::errc{} && end == cell.data() + cell.size() && looks_numeric(cell) ? std::optional{number}
                                                                                           : std::nullopt;
}

std::optional<std::size_t> position_in(std::string_view setting) { return number_in<std::size_t>(setting); }

// A fraction, a date or a time. NumPy writes whole numbers as 1.37e+02, and those can be ids.
bool is_measure(std::string_view cell) {
  if (const auto number = number_in<double>(cell)) return *number != std::floor(*number);
  const bool is_date = cell.size() == 10 && cell[4] == '-' && cell[7] == '-';
  return looks_numeric(cell) && (is_date || cell.find_first_of(",:/") != std::string_view::npos);
}

bool same_name(std::string_view heading, std::string_view setting) {
  return heading == setting || (!plain_name(setting).empty() && plain_name(heading) == plain_name(setting));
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

  [[nodiscard]] InputError unsettled(const Side& side, const std::string& cause) const {
    std::vector<std::string> cells;
    for (const std::string& cell : has_header() || rows_.empty() ? headings_ : rows_.front()) {
      if (cells.size() < 20) cells.push_back(in_quotes(cell));
    }
    return InputError{text(named(table_.path()), ": ", cause, ". Its ", has_header() ? "columns are " : "first row is ",
                           joined(cells), "; say which holds the ", side.noun, " with ", side.flag,
                           has_header() ? ", by name or position from 1" : ", by position from 1")};
  }

  [[nodiscard]] std::optional<std::size_t> find(const Side& side, const std::string& setting) const {
    if (const auto position = position_in(setting)) {
      if (*position < 1 || *position > width()) throw unsettled(side, text("there is no column ", *position));
      return *position - 1;
    }
    std::vector<std::size_t> best;
    std::size_t least = std::string::npos;
    for (std::size_t column = 0; column < std::min(headings_.size(), width()); ++column) {
      const std::string& heading = headings_[column];
      std::optional<std::size_t> doubt;
      if (setting.empty()) {
        doubt = side.doubt(heading);
      } else if (same_name(heading, setting)) {
        doubt = heading == setting ? 0 : 1;
      }
      if (!doubt || *doubt > least) continue;
      if (*doubt < least) best.clear();
      least = *doubt;
      best.push_back(column);
    }
    if (best.size() > 1)
      throw unsettled(side, text("columns ", best[0] + 1, " and ", best[1] + 1, " could each hold the ", side.noun));
    if (!best.empty()) return best.front();
    if (!setting.empty()) throw unsettled(side, "no column is named " + in_quotes(setting));
    return std::nullopt;
  }

  // For a table with no header, where only custom says that the user comes first and the item second.
  void require_ids(const Side& side, std::size_t column) const {
    const auto refuse = [&](std::string_view what) {
      return unsettled(side, text("there is no header, and column ", column + 1, " looks like ", what, ", not ids"));
    };
    const auto measures = std::ranges::count_if(rows_, [&](const auto& row) { return is_measure(row[column]); });
    if (measures * 20 > std::ssize(rows_)) throw refuse("ratings or times");
    if (width() == 2 || rows_.size() < 20) return;
    if (column == 0 && counts_rows(column)) throw refuse("row numbers");
    if (column == 1 && holds_stars(column)) throw refuse("ratings");
  }

 private:
  [[nodiscard]] bool counts_rows(std::size_t column) const {
    for (std::size_t row = 1; row < rows_.size(); ++row) {
      const auto before = position_in(rows_[row - 1][column]);
      if (!before || position_in(rows_[row][column]) != *before + 1) return false;
    }
    return rows_.size() > 1;
  }

  // Each of 1 to 5, and nothing else.
  [[nodiscard]] bool holds_stars(std::size_t column) const {
    std::set<double> values;
    for (const std::vector<std::string>& row : rows_) values.insert(number_in<double>(row[column]).value_or(0));
    return values == std::set<double>{1, 2, 3, 4, 5};
  }

  const TableReader& table_;
  std::vector<std::string> headings_;
  Rows rows_;
};

}  // namespace

KnownHeading ratings_headings(const RatingsColumns& wanted) {
  return [wanted, user = user_side(), item = item_side()](std::string_view cell) {
    const auto is_named = [&](const std::string& setting) {
      return !setting.empty() && !position_in(setting) && same_name(cell, setting);
    };
    return is_named(wanted.user) || is_named(wanted.item) || user.doubt(cell) || item.doubt(cell);
  };
}

ColumnPositions find_columns(const TableReader& table, const RatingsColumns& wanted, Log& log) {
  const ColumnFinder finder{table};
  std::optional<std::size_t> user = finder.find(user_side(), wanted.user);
  std::optional<std::size_t> item = finder.find(item_side(), wanted.item);
  if (finder.width() == 2 && user && !item) item = 1 - *user;
  if (finder.width() == 2 && item && !user) user = 1 - *item;

  if (!finder.has_header() && !user && !item) {
    finder.require_ids(user_side(), user.emplace(0));
    finder.require_ids(item_side(), item.emplace(1));
    log.info(text(named(table.path()), " has no header, so column 1 is taken for the user and column 2 for the item; ",
                  "--user-column and --item-column change that"));
  }
  if (!user && !item) {
    throw InputError{
        text(finder.unsettled(user_side(), "no heading is known").what(), ", and the item with --item-column")};
  }
  if (!user) throw finder.unsettled(user_side(), "no column is known to hold the user");
  if (!item) throw finder.unsettled(item_side(), "no column is known to hold the item");
  if (*user == *item)
    throw finder.unsettled(wanted.item.empty() || !wanted.user.empty() ? item_side() : user_side(),
                           text("column ", *user + 1, " would be both user and item"));
  return {*user, *item};
}

}  // namespace lockstep
