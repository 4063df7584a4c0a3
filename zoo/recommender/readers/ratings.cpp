#include "zoo/recommender/readers/ratings.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_set.hpp>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/parquet_file.h"
#include "zoo/common/bad_rows.h"
#include "zoo/recommender/readers/ratings_columns.h"
#include "zoo/recommender/readers/time_column.h"
#include "zoo/recommender/readers/unrepeated_ids.h"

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
  // Serves as both the hash and the equality of the set.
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

bool is_named_for_ratings(const fs::path& name) {
  return name.stem() == "ratings" || name.stem() == "rating" || name.stem() == "interactions" || name == "u.data";
}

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
    if (is_named_for_ratings(name)) by_name.push_back(path);
  }
  return by_name.empty() ? tables : by_name;
}

fs::path locate_ratings(const fs::path& path, std::string_view flag, Log& log) {
  if (path.empty()) throw InputError{text("no ratings are named; give a table of users and items with ", flag)};
  if (!is_present(path)) throw InputError{text(named(path), " does not exist; check ", flag)};
  if (!is_folder(path)) return path;

  const FolderListing listing = list_folder(path);
  std::vector<fs::path> tables = tables_among(listing.files);
  const std::vector<fs::path> parquet = parquet_files_in(path);
  const auto is_the_one = [&](const fs::path& each) { return is_named_for_ratings(lower_case(each.filename())); };
  if (std::ranges::none_of(tables, is_the_one) && std::ranges::count_if(parquet, is_the_one) == 1) {
    return *std::ranges::find_if(parquet, is_the_one);
  }
  if (tables.empty() && listing.folders.size() == 1) tables = tables_among(list_folder(listing.folders.front()).files);
  if (tables.size() == 1 && !parquet.empty() && !is_the_one(tables.front())) {
    log.warn(text(named(tables.front()), " is read, and not the Parquet beside it (", some_names(parquet),
                  "); choose with ", flag));
  }
  if (tables.size() == 1) return tables.front();
  if (!tables.empty()) {
    throw InputError{text(named(path), " holds several tables (", some_names(tables), "); name one with ", flag)};
  }
  if (!parquet.empty()) return path;
  throw InputError{text(named(path), " holds no table such as ratings.csv",
                        listing.files.empty() ? "" : ", only " + some_names(listing.files),
                        "; unpack any archive, and name the file with ", flag)};
}

// Returns why the id cannot be used, or an empty string.
std::string_view fault_of(std::string_view id, const TableRow& row) {
  if (is_missing(id)) return "is missing";
  if (row.has_stray_quote() && id.starts_with('"')) return "has a quote that is not closed";
  return is_rounded_number(id) ? "is a number that a spreadsheet has rounded" : "";
}

// Returns why the row cannot be used, or an empty string.
std::string fault_of(const TableRow& row, ColumnPositions columns, const TableLayout& layout) {
  const std::vector<std::string_view>& cells = row.cells();
  // A short row is safe if a cell follows the needed ones, which are then whole. In a long row, cells may have moved.
  const std::size_t needed = std::max({columns.user, columns.item, columns.time.value_or(0)}) + 1;
  const bool cut = cells.size() < layout.width && cells.size() <= needed && cells.size() != layout.headings.size();
  if (cut || cells.size() < needed || row.has_cells_past(std::max(layout.width, layout.headings.size()))) {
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

Ratings read_ratings(const std::string& data, const std::string& eval_data, const RatingsColumns& columns, Log& log,
                     double max_bad_share, const std::string& encoding) {
  Ratings ratings;
  IdNumbering users{ratings.user_ids};
  IdNumbering items{ratings.item_ids};
  const auto read = [&](const fs::path& path, const RatingsColumns& wanted, std::vector<Interaction>& interactions) {
    const KnownHeading known = ratings_headings(wanted);
    TableReader table{{path, encoding}, known};
    const ColumnPositions positions = find_columns(table, wanted, log);
    std::optional<TimeColumn> times;
    if (positions.time) times.emplace(table, *positions.time, known, wanted.date_order);
    if (table.title_lines() > 0)
      log.info(text(named(path), ": passed over ", counted(table.title_lines(), "line"), " above the table"));

    BadRows bad{path, max_bad_share};
    while (const TableRow* row = table.next()) {
      const std::vector<std::string_view>& cells = row->cells();
      if (const std::string fault = fault_of(*row, positions, table.layout()); !fault.empty()) {
        bad.add(table.line(), fault);
        continue;
      }
      if (times) {
        const std::optional<double> time = times->time_of(cells[*positions.time]);
        if (!time) {
          bad.add(table.line(), text(in_quotes(cells[*positions.time]), " in column ", *positions.time + 1,
                                     " is not a whole date or timestamp"));
          continue;
        }
        ratings.times.push_back(*time);
      }
      interactions.push_back({users.number_of(without_point_zero(cells[positions.user])),
                              items.number_of(without_point_zero(cells[positions.item]))});
    }
    table.log_encoding(log);
    bad.report(std::ssize(interactions), log);
    if (interactions.empty()) throw InputError{text(named(path), " has a header and no rows")};
    ratings.skipped_rows += bad.count();
    if (ratings.eval.empty()) check_that_ids_repeat(ratings, table, wanted, log);
  };

  const fs::path train_file = locate_ratings(data, "--data", log);
  const fs::path eval_file = eval_data.empty() ? fs::path{} : locate_ratings(eval_data, "--eval-data", log);
  read(train_file, columns, ratings.train);
  if (!eval_file.empty()) read(eval_file, {columns.user, columns.item}, ratings.eval);
  return ratings;
}

}  // namespace lockstep
