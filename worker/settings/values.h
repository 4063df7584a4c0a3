// Reads and spells the values of settings. A reader throws InputError with a clause that follows the setting's name,
// such as "must be at least 1, not '0'".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct Range {
  double least = 0;
  double most = 1e18;
  bool excludes_least = false;
  bool excludes_most = false;
};

bool read_switch(std::string_view spelled);
std::int64_t read_whole_number(std::string_view spelled, const Range& range);
double read_number(std::string_view spelled, const Range& range);
std::uint64_t read_size(std::string_view spelled, std::uint64_t least);  // Zero is allowed too.
std::size_t read_choice(std::string_view spelled, const std::vector<std::string>& choices);

// Each reads back as the same value.
std::string spell_number(double number);
std::string spell_size(std::uint64_t bytes);

std::string with_dashes(std::string name);  // In place of underscores.

// The candidate that `name` is most likely a misspelling of, or nothing if none is close.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace lockstep
