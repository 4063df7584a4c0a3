// The ratings as a recommender learns from them: split, and arranged by user.
#pragma once

#include "worker/settings/settings.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

// Which rows are held out for evaluation.
enum class SplitRule : std::uint8_t {
  kRandom,
  kTime,      // The latest of all.
  kUserTime,  // Each user's latest.
};

SplitRule split_rule_of(const Settings& settings);  // Throws InputError.

// All but `ratings.eval` comes from the training interactions alone.
struct Catalogue {
  Catalogue(Ratings from, const Settings& settings);

  [[nodiscard]] std::span<const std::int32_t> items_of(std::int32_t user) const {
    return {by_user.data() + user_starts[user], by_user.data() + user_starts[user + 1]};
  }

  bool in_time_order;  // Whether `ratings.train` is, and so each user's items.
  Ratings ratings;
  std::vector<float> log_share;               // By item: the log of its share of the training interactions.
  std::vector<std::int32_t> popularity_rank;  // By item, from 0.
  std::vector<std::int64_t> user_starts;      // User u's interactions are by_user[user_starts[u], user_starts[u + 1]).
  std::vector<std::int32_t> by_user;          // Their items.
  std::vector<std::int32_t> place_with_user;  // By training interaction: its position among its user's.
};

}  // namespace lockstep
