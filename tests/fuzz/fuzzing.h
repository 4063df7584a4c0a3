// Seeded fuzzing. FUZZ_SCALE=100 runs a hundred times as many cases, and FUZZ_SEED picks others.
#pragma once

#include <array>
#include <cstdlib>
#include <span>
#include <string>

#include "base/random.h"

namespace lockstep {

inline std::int64_t fuzz_setting(const char* name, std::int64_t otherwise) {
  const char* const value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoll(value);
}

inline std::int64_t fuzz_cases(std::int64_t usually) { return usually * fuzz_setting("FUZZ_SCALE", 1); }
inline Random fuzz_random(std::int64_t number) { return Random{derive_seed(fuzz_setting("FUZZ_SEED", 0), number)}; }

template <class Range>
const auto& one_of(const Range& items, Random& random) {
  return items[random.below(std::ssize(items))];
}

// One of `samples` after a few changes.
inline std::string mutated(std::span<const std::string> samples, Random& random) {
  constexpr std::array<std::string_view, 24> kAwkward{"0",
                                                      "-1",
                                                      "65536",
                                                      "2147483647",
                                                      "2147483648",
                                                      "4294967296",
                                                      "9223372036854775807",
                                                      "18446744073709551616",
                                                      "1e999",
                                                      "nan",
                                                      "\"",
                                                      "\\",
                                                      " ",
                                                      "\n",
                                                      {"\0", 1},
                                                      "\xff\xff\xff\xff",
                                                      "[",
                                                      "]",
                                                      "{",
                                                      "}",
                                                      ":",
                                                      ",",
                                                      "-",
                                                      "/"};
  std::string bytes = one_of(samples, random);
  for (std::int64_t changes = 1 + random.below(3); changes > 0; --changes) {
    const std::size_t at = random.below(std::ssize(bytes) + 1);
    const std::size_t length = random.below(8);
    switch (random.below(7)) {
      case 0:
        if (at < bytes.size()) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random.below(8));
        break;
      case 1:
        bytes.replace(at, 1, 1, static_cast<char>(random.next()));
        break;
      case 2:
        bytes.erase(at, random.below(4) == 0 ? std::string::npos : length);
        break;
      case 3:
        bytes.replace(at, length, one_of(kAwkward, random));
        break;
      case 4:  // A whole number, so that the rest still parses.
        if (const std::size_t first = bytes.find_first_of("0123456789", at); first != std::string::npos) {
          bytes.replace(first, bytes.find_first_not_of("0123456789", first) - first, kAwkward[random.below(10)]);
        }
        break;
      case 5:
        bytes.insert(at, bytes.substr(random.below(std::ssize(bytes) + 1), 8 * length));
        break;
      default: {
        const std::string& other = one_of(samples, random);
        bytes.replace(at, std::string::npos, other, random.below(std::ssize(other) + 1));
      }
    }
  }
  return bytes;
}

}  // namespace lockstep
