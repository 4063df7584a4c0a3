#include "zoo/common/cell_values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>

#include "worker/files/folder.h"
#include "zoo/common/table_row.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kDigits = "0123456789";

std::size_t digits_at_start(std::string_view cell) { return std::min(cell.find_first_not_of(kDigits), cell.size()); }

bool take(std::string_view& rest, std::string_view start) {
  if (!rest.starts_with(start)) return false;
  rest.remove_prefix(start.size());
  return true;
}

void skip(std::string_view& rest, std::string_view letters) {
  rest.remove_prefix(std::min(rest.find_first_not_of(letters), rest.size()));
}

std::optional<double> plain_number(std::string_view cell) {
  double number = 0;
  const auto [end, problem] = std::from_chars(cell.data(), cell.data() + cell.size(), number);
  const bool whole_cell = problem == std::errc{} && end == cell.data() + cell.size();
  return whole_cell && std::isfinite(number) ? std::optional{number} : std::nullopt;
}

// Returns none unless `rest` starts with 1 to `max_digits` digits.
std::optional<int> take_digits(std::string_view& rest, std::size_t max_digits) {
  const std::size_t length = digits_at_start(rest);
  if (length == 0 || length > max_digits) return std::nullopt;
  int number = 0;
  for (const char digit : rest.substr(0, length)) number = (10 * number) + (digit - '0');
  rest.remove_prefix(length);
  return number;
}

// Returns the position, from 1, of the name that `rest` starts with. Three letters of a name are enough.
std::optional<int> take_name(std::string_view& rest, std::span<const std::string_view> names) {
  const std::string_view word = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
  if (word.size() < 3) return std::nullopt;
  const auto name = std::ranges::find_if(names, [&](std::string_view each) { return each.starts_with(word); });
  if (name == names.end()) return std::nullopt;
  rest.remove_prefix(word.size());
  return static_cast<int>(name - names.begin()) + 1;
}

std::optional<std::chrono::sys_days> take_day(std::string_view& rest, DateOrder order) {
  constexpr std::array kWeekdays{"monday"sv, "tuesday"sv,  "wednesday"sv, "thursday"sv,
                                 "friday"sv, "saturday"sv, "sunday"sv};
  constexpr std::array kMonths{"january"sv, "february"sv, "march"sv,     "april"sv,   "may"sv,      "june"sv,
                               "july"sv,    "august"sv,   "september"sv, "october"sv, "november"sv, "december"sv};
  take_name(rest, kWeekdays);
  std::array<int, 3> fields{};
  for (std::size_t at = 0; at < fields.size(); ++at) {
    if (at == 1 && order == DateOrder::kUnknown && rest.starts_with('.')) order = DateOrder::kDayFirst;
    skip(rest, " ,./-");
    std::optional<int> field = at < 2 ? take_name(rest, kMonths) : std::nullopt;
    if (field && at == 0) order = DateOrder::kMonthFirst;
    if (field && at == 1 && order != DateOrder::kYearFirst) order = DateOrder::kDayFirst;
    if (at == 0 && digits_at_start(rest) == 4 && !field) order = DateOrder::kYearFirst;
    if (!field) field = take_digits(rest, 4);
    if (!field) return std::nullopt;
    fields[at] = *field;
    for (const std::string_view ordinal : {"st", "nd", "rd", "th"}) take(rest, ordinal);
  }
  if (order == DateOrder::kUnknown) return std::nullopt;
  if (order == DateOrder::kDayFirst) std::swap(fields[0], fields[2]);
  if (order == DateOrder::kMonthFirst) fields = {fields[2], fields[0], fields[1]};
  auto [year, month, day] = fields;
  if (year < 100) year += year < 69 ? 2000 : 1900;  // POSIX's rule for two-digit years.
  const std::chrono::year_month_day date = std::chrono::year{year} / month / day;
  return month <= 12 && day <= 31 && date.ok() ? std::optional{std::chrono::sys_days{date}} : std::nullopt;
}

std::optional<double> take_time_of_day(std::string_view& rest) {
  std::optional<int> hour = take_digits(rest, 2);
  if (!hour || !take(rest, ":")) return std::nullopt;
  const std::optional<int> minute = take_digits(rest, 2);
  std::optional<double> second = 0;
  if (take(rest, ":")) {
    const std::string_view spelled = rest.substr(0, rest.find_first_not_of("0123456789.,"));
    second = number_with(spelled, spelled.find(',') == std::string_view::npos ? '.' : ',');
    rest.remove_prefix(spelled.size());
  }
  if (!minute || !second || *hour > 24 || *minute > 59 || *second >= 61) return std::nullopt;
  skip(rest, " ");
  take(rest, "\u202f");
  if (take(rest, "am")) hour = *hour % 12;
  if (take(rest, "pm")) hour = (*hour % 12) + 12;
  return (*hour * 3600) + (*minute * 60) + *second;
}

// Seconds ahead of UTC.
std::optional<int> take_zone(std::string_view& rest) {
  skip(rest, " ");
  for (const std::string_view name : {"z", "utc", "gmt"}) take(rest, name);
  const bool behind = take(rest, "-");
  if (!behind && !take(rest, "+")) return 0;
  const bool with_minutes = digits_at_start(rest) == 4;
  const std::optional<int> first = take_digits(rest, 4);
  const std::optional<int> minutes = take(rest, ":") ? take_digits(rest, 2) : 0;
  if (!first || !minutes) return std::nullopt;
  return (behind ? -60 : 60) * (with_minutes ? (*first / 100 * 60) + (*first % 100) : (*first * 60) + *minutes);
}

}  // namespace

bool is_missing(std::string_view cell) {
  constexpr std::array kMarks{"NA"sv,    "N/A"sv,     "n/a"sv,    "NaN"sv,     "nan"sv,   "NULL"sv,
                              "null"sv,  "None"sv,    "\\N"sv,    "-"sv,       "<NA>"sv,  "#N/A"sv,
                              "#REF!"sv, "#VALUE!"sv, "#NAME?"sv, "#DIV/0!"sv, "#NUM!"sv, "#NULL!"sv};
  return cell.empty() || ((cell[0] < '0' || cell[0] > '9') && std::ranges::count(kMarks, cell) > 0);
}

bool is_rounded_number(std::string_view cell) {
  if (cell.size() < 7 || !cell.substr(cell.size() - 4).starts_with("E+") || !looks_numeric(cell)) return false;
  const auto decimals = std::ssize(cell) - std::ssize("9.E+12"sv);
  const int exponent = ((cell[cell.size() - 2] - '0') * 10) + (cell.back() - '0');
  return (cell[1] == '.' || cell[1] == ',') && exponent > decimals;
}

std::string_view without_point_zero(std::string_view id) {
  const bool has_it = id.size() > 2 && id.ends_with(".0") && digits_at_start(id) == id.size() - 2;
  return has_it ? id.substr(0, id.size() - 2) : id;
}

std::optional<double> number_with(std::string_view cell, char decimal_mark) {
  if (decimal_mark == '.') {
    if (const std::optional<double> usual = plain_number(cell)) return usual;
  }
  const bool bracketed = cell.starts_with('(') && cell.ends_with(')');  // Accountants write -7 as (7).
  if (bracketed) cell = cell.substr(1, cell.size() - 2);
  bool negative = bracketed || take(cell, "-") || take(cell, "−");
  for (const std::string_view sign : {"+", "$", "€", "£", "¥", "₹", "%"}) {
    if (!take(cell, sign) && sign != "+" && cell.ends_with(sign)) cell.remove_suffix(sign.size());
    cell = trimmed(cell);
  }
  negative = negative || take(cell, "-");

  std::string plain{cell.substr(0, digits_at_start(cell))};
  cell.remove_prefix(plain.size());
  if (!plain.empty() && plain.size() <= 3 && plain.front() != '0') {
    for (const std::string_view between : {decimal_mark == '.' ? "," : ".", " ", "'", "’", "\u00a0", "\u202f"}) {
      while (cell.starts_with(between) && digits_at_start(cell.substr(between.size())) == 3) {
        plain += cell.substr(between.size(), 3);
        cell.remove_prefix(between.size() + 3);
      }
    }
  }
  if (take(cell, {&decimal_mark, 1})) plain += '.';
  if (cell.find('.') != std::string_view::npos) return std::nullopt;
  const std::optional<double> number = plain_number(plain.append(cell));
  return number && negative ? -*number : number;
}

DecimalMark decimal_mark_of(std::span<const std::string> cells) {
  DecimalMark found;
  std::int64_t lead_of_commas = 0;
  for (const std::string& cell : cells) {
    if (cell.find_first_of(".,") == std::string::npos) continue;
    const std::optional<double> with_point = number_with(cell, '.');
    const std::optional<double> with_comma = number_with(cell, ',');
    lead_of_commas += (with_comma ? 1 : 0) - (with_point ? 1 : 0);
    if (with_point && with_comma && found.in_doubt.empty()) found.in_doubt = cell;
  }
  return lead_of_commas == 0 ? found : DecimalMark{lead_of_commas > 0 ? ',' : '.'};
}

std::optional<double> seconds_of_date(std::string_view cell, DateOrder order) {
  const std::string lower = lower_case(std::string{cell});
  std::string_view rest = lower;
  const std::optional<std::chrono::sys_days> day = take_day(rest, order);
  skip(rest, " ,t");
  const std::optional<double> time = rest.empty() ? 0 : take_time_of_day(rest);
  const std::optional<int> zone = take_zone(rest);
  if (!day || !time || !zone || !rest.empty()) return std::nullopt;
  return static_cast<double>(std::chrono::sys_seconds{*day}.time_since_epoch().count() - *zone) + *time;
}

}  // namespace lockstep
