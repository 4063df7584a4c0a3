#include "worker/settings/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

[[noreturn]] void refuse(const std::string& wanted, std::string_view spelled) {
  throw InputError{text("must be ", wanted, ", not ", in_quotes(spelled))};
}

template <class Number>
std::optional<Number> parse(std::string_view spelled) {
  std::string digits{spelled.substr(spelled.starts_with('+') ? 1 : 0)};
  std::erase(digits, '_');
  Number number{};
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (problem != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

void require_within(const Range& range, double number, std::string_view spelled) {
  if (range.excludes_least ? number <= range.least : number < range.least) {
    refuse((range.excludes_least ? "above " : "at least ") + spell_number(range.least), spelled);
  }
  if (range.excludes_most ? number >= range.most : number > range.most) {
    refuse((range.excludes_most ? "below " : "at most ") + spell_number(range.most), spelled);
  }
}

// Insertions, deletions, changes and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> before(to.size() + 1);
  std::vector<std::size_t> above(to.size() + 1);
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    before.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        row[j] = std::min(row[j], before[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

bool read_switch(std::string_view spelled) {
  const std::string word = lower_case(std::string{spelled});
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  refuse("true or false", spelled);
}

std::int64_t read_whole_number(std::string_view spelled, const Range& range) {
  const std::optional<double> rough = parse<double>(spelled);
  if (!rough || !std::isfinite(*rough) || *rough != std::floor(*rough)) refuse("a whole number", spelled);
  require_within(range, *rough, spelled);
  if (const auto exact = parse<std::int64_t>(spelled)) return *exact;
  if (std::abs(*rough) > 0x1p53) refuse("a whole number of at most 63 bits, in plain digits", spelled);
  return static_cast<std::int64_t>(*rough);  // Such as 1e6.
}

double read_number(std::string_view spelled, const Range& range) {
  const std::optional<double> number = parse<double>(spelled);
  if (!number || !std::isfinite(*number)) refuse("a number such as 0.5 or 1e-3", spelled);
  require_within(range, *number, spelled);
  return *number + 0.0;  // Turns -0 into 0.
}

std::uint64_t read_size(std::string_view spelled, std::uint64_t least) {
  std::uint64_t bytes = 0;
  try {
    bytes = parse_byte_size(spelled);
  } catch (const InputError&) {
    refuse("a size such as 512MiB or 2GiB", spelled);
  }
  if (bytes != 0 && bytes < least) refuse(text("at least ", byte_size(least), " (give a unit, as in 2GiB)"), spelled);
  return bytes;
}

std::size_t read_choice(std::string_view spelled, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, with_dashes(lower_case(std::string{spelled})));
  if (found != choices.end()) return static_cast<std::size_t>(found - choices.begin());
  const std::string guess = nearest(spelled, choices);
  throw InputError{text("must be one of ", joined(choices), ", not ", in_quotes(spelled),
                        guess.empty() ? "" : text("; did you mean ", guess, "?"))};
}

std::string spell_number(double number) {
  if (number == std::floor(number) && std::abs(number) < 1e15) return std::to_string(static_cast<std::int64_t>(number));
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

std::string spell_size(std::uint64_t bytes) {
  const char* unit = "";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return text(bytes, unit);
}

std::string with_dashes(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  const std::string slip = with_dashes(lower_case(std::string{name.substr(0, 100)}));
  std::string best;
  std::size_t least = std::string::npos;
  for (const std::string& candidate : candidates) {
    const std::size_t distance = edit_distance(slip, candidate);
    // "batch-size" is far from "batch" in edits, and plainly means it.
    const bool overlaps = std::min(slip.size(), candidate.size()) >= 3 &&
                          (slip.find(candidate) != std::string::npos || candidate.find(slip) != std::string::npos);
    if (distance < least && (overlaps || distance <= std::max<std::size_t>(1, slip.size() / 3))) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

}  // namespace lockstep
