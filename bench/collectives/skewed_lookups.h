// The sparse benchmarks' input: Zipf-distributed lookups, in which the kth id has a frequency of about 1/k.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/random.h"
#include "kernels/types.h"

namespace lockstep {

struct SkewedLookups {
  TableShape table{.rows = 1'000'000, .width = 64};
  std::int64_t ids_per_rank = 65'536;

  [[nodiscard]] std::vector<std::int64_t> ids_of(int rank) const {
    Random random{scramble(static_cast<std::uint64_t>(rank))};
    std::vector<std::int64_t> ids(static_cast<std::size_t>(ids_per_rank));
    for (std::int64_t& id : ids) {
      id = std::min(static_cast<std::int64_t>(std::exp(random.unit() * log_range())), table.rows) - 1;
    }
    return ids;
  }

  // How many rows that many ranks touch together, on average.
  [[nodiscard]] double expected_rows(int ranks) const {
    const double draws = static_cast<double>(ids_per_rank) * ranks;
    double rows = 0;
    for (std::int64_t k = 1; k <= table.rows;) {
      const std::int64_t run = std::min(1 + k / 1000, table.rows + 1 - k);  // Ids that are about equally frequent.
      const auto length = static_cast<double>(run);
      const double chance = std::log1p(length / static_cast<double>(k)) / log_range() / length;
      rows -= length * std::expm1(draws * std::log1p(-std::min(chance, 1.0)));
      k += run;
    }
    return rows;
  }

 private:
  [[nodiscard]] double log_range() const { return std::log1p(static_cast<double>(table.rows)); }
};

}  // namespace lockstep
