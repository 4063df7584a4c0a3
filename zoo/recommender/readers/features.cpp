#include "zoo/recommender/readers/features.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/common/bad_rows.h"
#include "zoo/common/cell_values.h"
#include "zoo/common/table_reader.h"
#include "zoo/recommender/readers/column_roles.h"
#include "zoo/recommender/readers/feature_column.h"

namespace lockstep {
namespace {

struct WantedColumn {
  std::string name;
  std::optional<ColumnKind> kind;
};

std::vector<WantedColumn> parse_columns(const std::string& setting) {
  TableRow parts;
  parts.split(setting, ",");
  std::vector<WantedColumn> wanted;
  for (const std::string_view part : parts.cells()) {
    const std::size_t colon = part.rfind(':');
    const auto* kind = std::ranges::find(kColumnKindNames, trimmed(part.substr(colon + 1)));
    if (colon != std::string_view::npos && kind != kColumnKindNames.end()) {
      wanted.push_back({std::string{trimmed(part.substr(0, colon))}, ColumnKind(kind - kColumnKindNames.begin())});
    } else if (!part.empty()) {
      wanted.push_back({std::string{part}});
    }
  }
  return wanted;
}

class FeatureTable {
 public:
  FeatureTable(const FeatureSource& source, std::span<const std::string> ids, Log& log)
      : source_(source),
        role_(source.of == FeatureSource::Of::kUsers ? user_role() : item_role()),
        flag_(text("--", role_.noun, "-features")),
        wanted_(parse_columns(source.columns)),
        table_({source.path, source.encoding}, [this](std::string_view cell) { return is_heading(cell); }),
        ids_(ids),
        log_(log) {
    for (std::int32_t number = 0; number < std::ssize(ids); ++number) numbers_.emplace(ids[number], number);
    const std::vector<std::string>& headings = table_.layout().headings;
    for (std::size_t at = 0; at < table_.layout().width; ++at) {
      columns_.push_back({at < headings.size() && !headings[at].empty() ? headings[at] : text(at + 1)});
    }
  }

  Features read() {
    const std::size_t id_column = find_id_column();
    const std::vector<std::pair<std::size_t, std::optional<ColumnKind>>> chosen = chosen_columns(id_column);
    const std::int64_t found = read_rows(id_column);

    Features features{.labels = labels(id_column)};
    std::vector<FeatureEntry> entries;
    std::vector<std::string> summaries;
    for (const auto& [position, given_kind] : chosen) {
      const FeatureColumn& column = columns_[position];
      const ColumnKind kind = given_kind ? *given_kind : detect_kind(column);
      const EncodedColumn encoded = encode(column, kind);
      report_non_numbers(column, encoded);
      for (const FeatureEntry& each : encoded.entries) {
        entries.push_back({each.id, each.feature + static_cast<std::int32_t>(features.names.size()), each.weight});
      }
      features.names.insert(features.names.end(), encoded.names.begin(), encoded.names.end());
      summaries.push_back(text(in_quotes(column.name), " as ", kColumnKindNames.at(static_cast<std::size_t>(kind)),
                               " (", counted(std::ssize(encoded.names), "feature"), ")"));
    }
    if (!features.names.empty()) pack(std::move(entries), features);
    table_.log_encoding(log_);
    log_.info(text(named(table_.path()), " describes ", counted(found, role_.noun), ", and lacks ",
                   std::ssize(ids_) - found, ": ", summaries.empty() ? "no column is used" : joined(summaries)));
    return features;
  }

 private:
  [[nodiscard]] bool is_heading(std::string_view cell) const {
    const auto names_it = [&](const WantedColumn& each) {
      return !position_in(each.name) && same_name(cell, each.name);
    };
    return plain_name(cell) == "id" || role_.match_rank(cell) || std::ranges::any_of(wanted_, names_it);
  }

  [[nodiscard]] std::size_t position_of(const std::string& name) const {
    const std::optional<std::size_t> position = position_in(name);
    if (position && *position >= 1 && *position <= columns_.size()) return *position - 1;
    std::vector<std::string> all;
    for (const FeatureColumn& column : columns_) {
      if (same_name(column.name, name)) return all.size();
      all.push_back(in_quotes(column.name));
    }
    throw InputError{
        text(flag_, ": ", named(table_.path()), " has no column ", in_quotes(name), ", only ", joined(all),
             ". Give names or positions from 1, each with an optional :", joined(kColumnKindNames, ", :"))};
  }

  // Picks the best-matching heading, preferring a column that holds known ids. Falls back on the first column.
  [[nodiscard]] std::size_t find_id_column() const {
    const auto given = std::ranges::find(wanted_, std::optional{ColumnKind::kId}, &WantedColumn::kind);
    if (given != wanted_.end()) return position_of(given->name);
    const std::vector<std::vector<std::string>> rows = table_.preview();
    std::vector<std::tuple<bool, std::size_t, std::size_t>> candidates;
    for (std::size_t at = 0; at < columns_.size(); ++at) {
      const std::optional<std::size_t> match_rank =
          plain_name(columns_[at].name) == "id" ? 1 : role_.match_rank(columns_[at].name);
      const auto is_known = [&](const auto& row) { return numbers_.contains(without_point_zero(row[at])); };
      if (match_rank) candidates.emplace_back(std::ranges::none_of(rows, is_known), *match_rank, at);
    }
    if (!candidates.empty()) return std::get<2>(std::ranges::min(candidates));
    return is_unnamed(0) && !is_unnamed(1) ? 1 : 0;
  }

  // pandas and R write row numbers under an empty heading.
  [[nodiscard]] bool is_unnamed(std::size_t column) const {
    const std::vector<std::string>& headings = table_.layout().headings;
    return !headings.empty() && (column >= headings.size() || headings[column].empty());
  }

  [[nodiscard]] std::vector<std::pair<std::size_t, std::optional<ColumnKind>>> chosen_columns(std::size_t id) const {
    std::vector<std::pair<std::size_t, std::optional<ColumnKind>>> chosen;
    bool none = false;
    for (const WantedColumn& each : wanted_) {
      none = none || (each.name == "none" && !each.kind);
      if (!none && each.kind != ColumnKind::kId) chosen.emplace_back(position_of(each.name), each.kind);
    }
    if (none || !chosen.empty()) return chosen;
    for (std::size_t at = 0; at < columns_.size(); ++at) {
      if (at != id && !is_unnamed(at)) chosen.emplace_back(at, std::nullopt);
    }
    return chosen;
  }

  // Returns how many ids have a row.
  std::int64_t read_rows(std::size_t id_column) {
    const std::size_t headings = table_.layout().headings.size();
    const std::size_t width = headings > 0 ? headings : columns_.size();
    std::vector<bool> found(ids_.size());
    BadRows bad{table_.path(), source_.max_bad_share};
    std::int64_t good = 0;
    while (const TableRow* row = table_.next()) {
      const std::vector<std::string_view>& cells = row->cells();
      if (row->has_cells_past(width)) {
        bad.add(table_.line(), text("it has ", cells.size(), " cells and the table ",
                                    counted(static_cast<std::int64_t>(width), "column"),
                                    "; a cell that holds the separator needs quotes"));
      } else if (id_column >= cells.size() || is_missing(cells[id_column])) {
        bad.add(table_.line(), text("the ", role_.noun, " is missing"));
      } else {
        ++good;
        const auto known = numbers_.find(without_point_zero(cells[id_column]));
        if (known == numbers_.end()) continue;
        found[known->second] = true;
        for (std::size_t at = 0; at < std::min(cells.size(), columns_.size()); ++at) {
          if (is_missing(cells[at])) continue;
          columns_[at].ids.push_back(known->second);
          columns_[at].cells.emplace_back(cells[at]);
        }
      }
    }
    bad.report(good, log_);
    if (good == 0) throw InputError{text(named(table_.path()), " has a header and no rows")};
    if (const std::int64_t count = std::count(found.begin(), found.end(), true); count > 0) return count;
    throw InputError{text(named(table_.path()), ": column ", in_quotes(columns_[id_column].name), " has none of the ",
                          role_.noun, "s of the ratings, such as ", in_quotes(ids_.front()),
                          ". If another column has them, name it with ", flag_, " NAME:id")};
  }

  [[nodiscard]] ColumnKind detect_kind(const FeatureColumn& column) const {
    const ColumnKind kind = likely_kind(column);
    if (kind != ColumnKind::kNumber) return kind;
    // 1.234 is read with a decimal point, unless semicolons suggest a locale in which the point groups thousands.
    const std::string in_doubt = decimal_mark_of(column.cells).in_doubt;
    if (in_doubt.empty() || (in_doubt.find(',') == std::string::npos && table_.layout().separator != ";")) return kind;
    throw InputError{text(named(table_.path()), ": ", in_quotes(in_doubt), " in column ", in_quotes(column.name),
                          " may have decimals or thousands. In ", flag_, ", add :number to that column's name if ",
                          "its decimal mark is a point, or :decimal-comma")};
  }

  void report_non_numbers(const FeatureColumn& column, const EncodedColumn& encoded) const {
    if (encoded.not_numbers.empty()) return;
    const std::string fault = text(named(table_.path()), ": column ", in_quotes(column.name), " has ",
                                   counted(std::ssize(encoded.not_numbers), "cell"), " with no number, such as ",
                                   in_quotes(encoded.not_numbers.front()));
    if (encoded.names.empty()) throw InputError{text(fault, ", and no other; give it another kind in ", flag_)};
    log_.warn(fault + "; they count as missing");
  }

  // Items' labels come from a column such as "title" or "product name", or without a header from the first text column.
  [[nodiscard]] std::vector<std::string> labels(std::size_t id_column) const {
    if (source_.of == FeatureSource::Of::kUsers) return {};
    for (const FeatureColumn& column : columns_) {
      const std::string name = plain_name(column.name);
      const bool names_it =
          (name.ends_with("title") || name.ends_with("name")) && (name == "name" || role_.match_rank(name));
      const bool headless = table_.layout().headings.empty();
      if (&column == &columns_[id_column] || !(headless ? likely_kind(column) == ColumnKind::kWords : names_it))
        continue;
      std::vector<std::string> by_id(ids_.size());
      for (std::size_t at = 0; at < column.ids.size(); ++at) by_id[column.ids[at]] = column.cells[at];
      return by_id;
    }
    return {};
  }

  void pack(std::vector<FeatureEntry> entries, Features& into) const {
    std::ranges::stable_sort(entries, {}, &FeatureEntry::id);
    into.starts.resize(ids_.size() + 1);
    for (const FeatureEntry& each : entries) {
      ++into.starts[each.id + 1];
      into.entries.push_back(each.feature);
      into.weights.push_back(each.weight);
    }
    std::partial_sum(into.starts.begin(), into.starts.end(), into.starts.begin());
  }

  const FeatureSource& source_;
  ColumnRole role_;
  std::string flag_;
  std::vector<WantedColumn> wanted_;
  TableReader table_;
  std::span<const std::string> ids_;
  Log& log_;
  boost::unordered_flat_map<std::string_view, std::int32_t, std::hash<std::string_view>> numbers_;
  std::vector<FeatureColumn> columns_;
};

}  // namespace

Features read_features(const FeatureSource& source, std::span<const std::string> ids, Log& log) {
  return FeatureTable{source, ids, log}.read();
}

}  // namespace lockstep
