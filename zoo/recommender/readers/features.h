// Side features of users or items, from a table such as MovieLens's movies.csv.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

// Each id has a weighted set of features. The weights of one column add up to 1, unless its cell is missing.
struct Features {
  std::vector<std::string> names;    // "genres=comedy", "year~1995"
  std::vector<std::int64_t> starts;  // Id i has the entries [starts[i], starts[i + 1]). Empty if `names` is.
  std::vector<std::int32_t> entries;
  std::vector<float> weights;
  std::vector<std::string> labels;  // A title or name for each id, or none at all.
};

struct FeatureSource {
  enum class Of : std::uint8_t { kUsers, kItems };

  Of of = Of::kItems;
  std::string path;
  std::string columns;  // As in --item-features: "genres, year:number". Empty means all columns.
  double max_bad_share = 0.05;
  std::string encoding;
};

// Skips rows whose id is not in `ids`. Throws InputError.
Features read_features(const FeatureSource& source, std::span<const std::string> ids, Log& log);

}  // namespace lockstep
