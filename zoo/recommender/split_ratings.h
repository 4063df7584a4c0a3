// The ratings, split into training and evaluation rows and indexed by user.
#pragma once

#include "lockstep/trainer.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

// Which rows are held out for evaluation.
enum class SplitRule : std::uint8_t {
  kRandom,
  kTime,      // The latest rows of all users together.
  kUserTime,  // Each user's own latest rows.
};

SplitRule split_rule_of(const Settings& settings);  // Throws InputError.

// The statistics and the index use only the training interactions.
struct SplitRatings {
  SplitRatings(Ratings from, const Settings& settings);

  [[nodiscard]] std::span<const std::int32_t> items_of(std::int32_t user) const {
    return {by_user.data() + user_starts[user], by_user.data() + user_starts[user + 1]};
  }

  bool in_time_order;  // Whether `ratings.train`, and so each user's items, are sorted by time.
  Ratings ratings;
  std::int64_t held_out;                       // `ratings.eval` may be only a sample of these.
  std::vector<float> log_frequency;            // By item: the log of its share of the training interactions.
  std::vector<std::int32_t> popularity_rank;   // By item, from 0.
  std::vector<std::int64_t> user_starts;       // User u's interactions are by_user[user_starts[u], user_starts[u + 1]).
  std::vector<std::int32_t> by_user;           // The items of the training interactions, grouped by user.
  std::vector<std::int32_t> position_in_user;  // By training interaction: its position among its user's.
};

}  // namespace lockstep
