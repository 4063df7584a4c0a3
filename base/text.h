// Builds messages. It uses streams, because LibTorch ships a copy of fmt that clashes with the system's.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>

namespace lockstep {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <class Range>
std::string joined(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view between;
  for (const auto& item : items) {
    out << between << item;
    between = separator;
  }
  return std::move(out).str();
}

std::string decimal(double value, int places);                       // "3.14"
std::string counted(std::int64_t count, std::string_view singular);  // "1 worker", "1,024 workers"
std::string byte_size(std::uint64_t bytes);                          // "512 B", "1.5 GiB"

// Reads "4096", "16MiB", "1.5 GB" and the like. Throws InputError.
std::uint64_t parse_byte_size(std::string_view spelled);

// Replaces each control character with a space, for untrusted text such as a host name.
std::string printable(std::string line);

// A user's text made safe for one line of a terminal: in quotes, control characters escaped, cut if long.
std::string in_quotes(std::string_view raw);

}  // namespace lockstep
