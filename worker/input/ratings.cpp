#include "worker/input/ratings.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_set.hpp>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/input/bad_rows.h"
#include "worker/input/ratings_columns.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// Numbers ids in order of first appearance. The hash table holds only numbers, so each id is stored once.
class IdNumbering {
 public:
  explicit IdNumbering(std::vector<std::string>& ids) : ids_(ids), numbers_(0, ById{&ids}, ById{&ids}) {}

  std::int32_t number_of(std::string_view id) {
    // Tables are often sorted by one of their ids.
    if (!ids_.empty() && ids_[static_cast<std::size_t>(last_)] == id) return last_;
    if (const auto found = numbers_.find(id); found != numbers_.end()) return last_ = *found;
    if (ids_.size() == std::numeric_limits<std::int32_t>::max()) throw InputError{"there are more than 2^31 ids"};
    last_ = static_cast<std::int32_t>(ids_.size());
    ids_.emplace_back(id);
    numbers_.insert(last_);
    return last_;
  }

 private:
  // Both hash and equality.
  struct ById {
    using is_transparent = void;
    const std::vector<std::string>* ids;

    [[nodiscard]] std::string_view id(std::int32_t number) const { return (*ids)[static_cast<std::size_t>(number)]; }
    [[nodiscard]] static std::string_view id(std::string_view spelled) { return spelled; }
    std::size_t operator()(const auto& key) const { return std::hash<std::string_view>{}(id(key)); }
    bool operator()(const auto& left, const auto& right) const { return id(left) == id(right); }
  };

  std::vector<std::string>& ids_;
  boost::unordered_flat_set<std::int32_t, ById, ById> numbers_;
  std::int32_t last_ = 0;
};

std::vector<fs::path> tables_among(const std::vector<fs::path>& files) {
  std::vector<fs::path> tables;
  std::vector<fs::path> by_name;
  for (const fs::path& path : files) {
    const bool gzipped = path.extension() == ".gz";
    if (gzipped && std::ranges::binary_search(files, fs::path{path}.replace_extension())) continue;
    const fs::path name = lower_case(gzipped ? path.stem() : path.filename());
    constexpr std::array kExtensions{".csv"sv, ".tsv"sv, ".dat"sv, ".data"sv, ".txt"sv, ".inter"sv};
    if (std::ranges::count(kExtensions, name.extension().native()) == 0 || name.stem() == "readme" ||
        name.stem() == "license")
      continue;
    tables.push_back(path);
    if (name.stem() == "ratings" || name.stem() == "rating" || name.stem() == "interactions" || name == "u.data")
      by_name.push_back(path);
  }
  return by_name.empty() ? tables : by_name;
}

fs::path locate(const fs::path& path, std::string_view flag) {
  if (path.empty()) throw InputError{text("no ratings are named; give a table of users and items with ", flag)};
  if (!is_present(path)) throw InputError{text(named(path), " does not exist; check ", flag)};
  if (!is_folder(path)) return path;

  const FolderListing listing = list_folder(path);
  std::vector<fs::path> tables = tables_among(listing.files);
  if (tables.empty() && listing.folders.size() == 1) tables = tables_among(list_folder(listing.folders.front()).files);
  if (tables.size() == 1) return tables.front();
  if (!tables.empty()) {
    throw InputError{text(named(path), " holds several tables (", some_names(tables), "); name one with ", flag)};
  }
  throw InputError{text(named(path), " holds no table such as ratings.csv",
                        listing.files.empty() ? "" : ", only " + some_names(listing.files),
                        "; unpack any archive, and name the file with ", flag)};
}

// What a spreadsheet makes of a long number, such as 9.78031E+12: many ids would then pass for one.
bool is_rounded_number(std::string_view id) {
  if (id.size() < 7 || !id.substr(id.size() - 4).starts_with("E+") || !looks_numeric(id)) return false;
  const auto decimals = std::ssize(id) - std::ssize("9.E+12"sv);
  const int exponent = (id[id.size() - 2] - '0') * 10 + (id.back() - '0');
  return (id[1] == '.' || id[1] == ',') && exponent > decimals;
}

// pandas writes a column's whole numbers as 12.0 once one cell is missing, so two files may spell one id both ways.
std::string_view without_point_zero(std::string_view id) {
  const bool has_it = id.size() > 2 && id.ends_with(".0") && id.find_first_not_of("0123456789") == id.size() - 2;
  return has_it ? id.substr(0, id.size() - 2) : id;
}

// Empty if the id will do.
std::string_view fault_of(std::string_view id, const TableRow& row) {
  constexpr std::array kMissing{"NA"sv,    "N/A"sv,     "n/a"sv,    "NaN"sv,     "nan"sv,   "NULL"sv,
                                "null"sv,  "None"sv,    "\\N"sv,    "-"sv,       "<NA>"sv,  "#N/A"sv,
                                "#REF!"sv, "#VALUE!"sv, "#NAME?"sv, "#DIV/0!"sv, "#NUM!"sv, "#NULL!"sv};
  const bool starts_with_digit = !id.empty() && id[0] >= '0' && id[0] <= '9';
  if (id.empty() || (!starts_with_digit && std::ranges::count(kMissing, id) > 0)) return "is missing";
  if (row.has_stray_quote() && id.starts_with('"')) return "has a quote that is not closed";
  return is_rounded_number(id) ? "is a number that a spreadsheet has rounded" : "";
}

// Empty if the row will do.
std::string fault_of(const TableRow& row, ColumnPositions columns, const TableLayout& layout) {
  const std::vector<std::string_view>& cells = row.cells();
  // A short row is safe if a cell follows the ids, as then neither was cut. In a long one they may have shifted.
  const std::size_t width = std::max(layout.width, layout.headings.size());
  const bool cut = cells.size() < layout.width && cells.size() <= std::max(columns.user, columns.item) + 1 &&
                   cells.size() != layout.headings.size();
  const bool overlong =
      cells.size() > width && std::any_of(cells.begin() + static_cast<std::ptrdiff_t>(width), cells.end(),
                                          [](std::string_view cell) { return !cell.empty(); });
  if (cut || overlong || cells.size() <= std::max(columns.user, columns.item)) {
    return text("it has ", counted(std::ssize(cells), "cell"), " where other rows have ", layout.width);
  }
  for (const auto& [noun, column] : {std::pair{"user", columns.user}, std::pair{"item", columns.item}}) {
    if (const std::string_view fault = fault_of(cells[column], row); !fault.empty()) {
      return text("the ", noun, " ", cells[column].empty() ? "" : in_quotes(cells[column]) + " ", fault);
    }
  }
  return {};
}

}  // namespace

Ratings read_ratings(const std::string& data, const std::string& eval_data, const RatingsColumns& columns, Log& log) {
  Ratings ratings;
  IdNumbering users{ratings.user_ids};
  IdNumbering items{ratings.item_ids};
  const auto read = [&](const fs::path& path) {
    TableReader table{path, ratings_headings(columns)};
    const ColumnPositions positions = find_columns(table, columns, log);
    if (table.title_lines() > 0)
      log.info(text(named(path), ": passed over ", counted(table.title_lines(), "line"), " above the table"));

    std::vector<Interaction> interactions;
    BadRows bad{path};
    while (const TableRow* row = table.next()) {
      if (const std::string fault = fault_of(*row, positions, table.layout()); !fault.empty()) {
        bad.add(table.line(), fault);
      } else {
        interactions.push_back({users.number_of(without_point_zero(row->cells()[positions.user])),
                                items.number_of(without_point_zero(row->cells()[positions.item]))});
      }
    }
    bad.report(std::ssize(interactions), log);
    if (interactions.empty()) throw InputError{text(named(path), " has a header and no rows")};
    ratings.skipped_rows += bad.count();
    return interactions;
  };

  const fs::path train_file = locate(data, "--data");
  const fs::path eval_file = eval_data.empty() ? fs::path{} : locate(eval_data, "--eval-data");
  ratings.train = read(train_file);
  if (!eval_file.empty()) ratings.eval = read(eval_file);
  return ratings;
}

}  // namespace lockstep
