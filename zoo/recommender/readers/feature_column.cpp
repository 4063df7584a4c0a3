#include "zoo/recommender/readers/feature_column.h"

#include <unicode/normalizer2.h>

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <map>
#include <set>

#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/common/cell_values.h"
#include "zoo/common/table_row.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxKnots = 32;

// "Comedy", "comedy" and "Ｃｏｍｅｄｙ" are one value, and so are the two ways to store "é".
std::string folded(std::string_view cell) {
  if (std::ranges::all_of(cell, [](unsigned char letter) { return letter < 0x80; }))
    return lower_case(std::string{cell});
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* const folding = icu::Normalizer2::getNFKCCasefoldInstance(status);
  std::string result;
  icu::StringByteSink<std::string> sink{&result};
  if (folding != nullptr) folding->normalizeUTF8(0, cell, sink, nullptr, status);
  if (U_FAILURE(status)) throw std::runtime_error{text("ICU cannot fold text: ", u_errorName(status))};
  return result;
}

std::size_t cells_with(const FeatureColumn& column, char letter) {
  return std::ranges::count_if(column.cells, [&](const auto& cell) { return cell.find(letter) != std::string::npos; });
}

std::string_view list_separators(const FeatureColumn& column) { return cells_with(column, '|') > 0 ? "|" : ",;"; }

// Splits a list. It may also be written as Python and JSON print one: ['a', 'b'].
std::vector<std::string> members_of(std::string_view cell, std::string_view separators) {
  if (cell.starts_with('[') && cell.ends_with(']')) cell = cell.substr(1, cell.size() - 2);
  std::vector<std::string> members;
  while (!cell.empty()) {
    const std::size_t length = std::min(cell.find_first_of(separators), cell.size());
    std::string_view member = trimmed(cell.substr(0, length));
    if (member.size() >= 2 && member.front() == member.back() && (member.front() == '\'' || member.front() == '"')) {
      member = member.substr(1, member.size() - 2);
    }
    if (!member.empty()) members.emplace_back(member);
    cell.remove_prefix(std::min(length + 1, cell.size()));
  }
  return members;
}

std::vector<std::string> words_of(std::string lower) {
  std::ranges::replace_if(lower, [](unsigned char letter) { return letter < 0x80 && std::isalnum(letter) == 0; }, ' ');
  return members_of(lower, " ");
}

std::optional<double> amount_in(std::string_view spelled, char decimal_mark) {
  const std::string cell = folded(spelled);
  const std::optional<double> number = number_with(cell, decimal_mark);
  return number ? number : seconds_of_date(cell, DateOrder::kUnknown);
}

// Each id's weights are scaled to add up to 1.
void normalise(std::vector<FeatureEntry>& entries) {
  std::ranges::sort(entries, {},
                    [](const FeatureEntry& each) { return std::tuple{each.id, each.feature, each.weight}; });
  for (auto first = entries.begin(); first != entries.end();) {
    auto end = first;
    float total = 0;
    for (; end != entries.end() && end->id == first->id; ++end) total += end->weight;
    for (; first != end; ++first) first->weight /= total;
  }
}

// A value that only one id has says no more than the id does, so it is left out.
EncodedColumn encode_values(const FeatureColumn& column, ColumnKind kind) {
  const std::string_view separators = list_separators(column);
  std::map<std::string, std::vector<std::int32_t>> holders;
  for (std::size_t at = 0; at < column.cells.size(); ++at) {
    const std::string cell = folded(column.cells[at]);
    std::vector<std::string> values{std::string{without_point_zero(cell)}};
    if (kind == ColumnKind::kList) values = members_of(cell, separators);
    if (kind == ColumnKind::kWords) values = words_of(cell);
    for (std::string& value : values) {
      if (value.size() > 1 && value.ends_with('.')) value.pop_back();
      holders[std::move(value)].push_back(column.ids[at]);
    }
  }
  EncodedColumn encoded;
  for (auto& [value, ids] : holders) {
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    if (ids.size() < 2) continue;
    for (const std::int32_t id : ids)
      encoded.entries.push_back({id, static_cast<std::int32_t>(encoded.names.size()), 1});
    encoded.names.push_back(column.name + "=" + value);
  }
  return encoded;
}

// The knots are the distinct values if there are few, as with codes. Otherwise they are evenly spaced quantiles.
std::vector<double> knots_among(std::vector<double> values) {
  std::ranges::sort(values);
  std::vector<double> knots;
  std::ranges::unique_copy(values, std::back_inserter(knots));
  if (knots.size() <= kMaxKnots) return knots;
  knots.clear();
  for (std::size_t at = 0; at < kMaxKnots; ++at) knots.push_back(values[at * (values.size() - 1) / (kMaxKnots - 1)]);
  knots.erase(std::unique(knots.begin(), knots.end()), knots.end());
  return knots;
}

// A number is encoded by linear interpolation between the two knots around it. So its unit does not matter, an outlier
// does no harm, and its effect need not be linear.
EncodedColumn encode_numbers(const FeatureColumn& column, char decimal_mark) {
  EncodedColumn encoded;
  std::vector<std::int32_t> ids;
  std::vector<double> values;
  for (std::size_t at = 0; at < column.cells.size(); ++at) {
    if (const std::optional<double> value = amount_in(column.cells[at], decimal_mark)) {
      ids.push_back(column.ids[at]);
      values.push_back(*value);
    } else {
      encoded.not_numbers.push_back(column.cells[at]);
    }
  }
  const std::vector<double> knots = knots_among(values);
  for (const double knot : knots) encoded.names.push_back(text(column.name, "~", std::setprecision(12), knot));
  for (std::size_t at = 0; at < values.size(); ++at) {
    const auto above = static_cast<std::int32_t>(std::ranges::lower_bound(knots, values[at]) - knots.begin());
    float share_below = 0;
    if (values[at] < knots[above]) {
      const long double upper = knots[above];  // The difference of two doubles can overflow a double.
      share_below = static_cast<float>((upper - values[at]) / (upper - knots[above - 1]));
      encoded.entries.push_back({ids[at], above - 1, share_below});
    }
    encoded.entries.push_back({ids[at], above, 1 - share_below});
  }
  return encoded;
}

}  // namespace

ColumnKind likely_kind(const FeatureColumn& column) {
  const std::size_t cells = column.cells.size();
  const char mark = decimal_mark_of(column.cells).mark;
  const std::size_t numbers =
      std::ranges::count_if(column.cells, [&](const auto& cell) { return amount_in(cell, mark).has_value(); });
  if (numbers > 0 && numbers * 10 >= cells * 9) return ColumnKind::kNumber;
  if (cells_with(column, '|') * 20 > cells) return ColumnKind::kList;

  // Commas in titles add to the different values; commas in lists leave fewer.
  const std::set<std::string_view> different{column.cells.begin(), column.cells.end()};
  std::set<std::string> members;
  for (const std::string_view cell : different) {
    for (std::string& member : members_of(cell, ",;")) members.insert(std::move(member));
  }
  if (members.size() < different.size()) return ColumnKind::kList;
  const bool is_text = different.size() * 2 > cells && cells_with(column, ' ') * 2 > cells;
  return is_text ? ColumnKind::kWords : ColumnKind::kCategory;
}

EncodedColumn encode(const FeatureColumn& column, ColumnKind kind) {
  EncodedColumn encoded;
  if (kind == ColumnKind::kNumber || kind == ColumnKind::kDecimalComma) {
    encoded = encode_numbers(column, kind == ColumnKind::kNumber ? decimal_mark_of(column.cells).mark : ',');
  } else {
    encoded = encode_values(column, kind);
  }
  normalise(encoded.entries);
  return encoded;
}

}  // namespace lockstep
