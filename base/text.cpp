#include "base/text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <optional>

#include "base/error.h"

namespace lockstep {
namespace {

// "k", "kib" and "kb" are 1024, 1024 and 1000, as in Kubernetes and Slurm.
std::optional<double> bytes_in(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view{"kmgt"}.find(unit.front());
  if (prefix == std::string_view::npos) return std::nullopt;
  const std::string_view rest = unit.substr(1);
  if (rest != "b" && rest != "ib" && rest != "i" && !rest.empty()) return std::nullopt;
  return std::pow(rest == "b" ? 1000.0 : 1024.0, static_cast<double>(prefix + 1));
}

}  // namespace

std::string decimal(double value, int places) { return text(std::fixed, std::setprecision(places), value); }

std::string counted(std::int64_t count, std::string_view singular) {
  std::string digits = std::to_string(count);
  const std::size_t sign = count < 0 ? 1 : 0;
  for (std::size_t end = digits.size(); end > 3 + sign; end -= 3) digits.insert(end - 3, ",");
  return text(digits, " ", singular, count == 1 ? "" : singular.ends_with("tch") ? "es" : "s");
}

std::string byte_size(std::uint64_t bytes) {
  if (bytes < 1024) return text(bytes, " B");
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return text(decimal(amount, amount == std::floor(amount) ? 0 : 1), " ", kUnits[unit]);
}

std::uint64_t parse_byte_size(std::string_view spelled) {
  std::string compact;
  for (const unsigned char letter : spelled) {
    if (letter != ' ') compact += static_cast<char>(std::tolower(letter));
  }
  double amount = 0;
  const char* const end = compact.data() + compact.size();
  const auto [unit_start, problem] = std::from_chars(compact.data(), end, amount);
  const std::optional<double> unit = bytes_in({unit_start, end});
  constexpr double kLargest = 0x1p62;
  if (problem != std::errc{} || !unit || !std::isfinite(amount) || amount < 0 || amount * *unit > kLargest) {
    throw InputError{text(in_quotes(spelled), " is not a size; write it like 4096, 16MiB or 2GiB")};
  }
  return static_cast<std::uint64_t>(std::llround(amount * *unit));
}

// UTF-8 encodes the C1 control characters as C2 80 to C2 9F.
std::string printable(std::string line) {
  for (std::size_t at = 0; at < line.size(); ++at) {
    const auto letter = static_cast<unsigned char>(line[at]);
    if (letter < 0x20 || letter == 0x7f) line[at] = ' ';
    if (letter == 0xc2 && static_cast<unsigned char>(line[at + 1]) < 0xa0) line.replace(at, 2, " ");
  }
  return line;
}

std::string in_quotes(std::string_view raw) {
  constexpr std::size_t kLongest = 200;
  std::size_t kept = std::min(raw.size(), kLongest);
  const auto continues_a_character = [&](std::size_t at) { return (static_cast<unsigned char>(raw[at]) >> 6) == 2; };
  while (kept > 0 && kept < raw.size() && continues_a_character(kept)) --kept;

  std::ostringstream out;
  out << '\'' << std::hex << std::setfill('0');
  for (const unsigned char letter : raw.substr(0, kept)) {
    if (letter < 0x20 || letter == 0x7f) {
      out << "\\x" << std::setw(2) << static_cast<int>(letter);
    } else {
      out << letter;
    }
  }
  out << (kept < raw.size() ? "...'" : "'");
  return std::move(out).str();
}

}  // namespace lockstep
