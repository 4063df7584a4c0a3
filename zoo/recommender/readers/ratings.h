// Reads user-item interactions from a table such as MovieLens's ratings.csv.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/log.h"
#include "zoo/common/cell_values.h"
#include "zoo/recommender/readers/features.h"

namespace lockstep {

// Users and items are numbered from 0, in order of first appearance.
struct Interaction {
  std::int32_t user = 0;
  std::int32_t item = 0;
};

struct Ratings {
  std::vector<Interaction> train;     // In the file's order.
  std::vector<Interaction> eval;      // Empty without an evaluation file.
  std::vector<std::string> user_ids;  // As the files spell them, by number.
  std::vector<std::string> item_ids;
  std::int64_t skipped_rows = 0;
  std::vector<double> times;  // For each row of `train`, if a time column was read. Only their order matters.
  Features user_features;     // The caller fills these two with read_features().
  Features item_features;
};

// Each column is given by its heading or by its position from 1. An empty string means that it is detected.
struct RatingsColumns {
  std::string user;
  std::string item;
  std::optional<std::string> time;  // With none, times are not read.
  DateOrder date_order = DateOrder::kUnknown;
};

// `data` is a table, or a folder that holds one; `eval_data` may be empty. Throws InputError.
Ratings read_ratings(const std::string& data, const std::string& eval_data, const RatingsColumns& columns, Log& log,
                     double max_bad_share = 0.05, const std::string& encoding = "");

}  // namespace lockstep
