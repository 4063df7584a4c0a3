#include "zoo/recommender/split_ratings.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "worker/plan/batch_plan.h"
#include "worker/plan/permutation.h"

namespace lockstep {
namespace {

// Rows of the same time keep the file's order.
void sort_by_time(Ratings& ratings) {
  if (std::ranges::is_sorted(ratings.times)) return;
  std::vector<std::pair<double, Interaction>> rows;
  rows.reserve(ratings.train.size());
  for (std::size_t at = 0; at < ratings.train.size(); ++at) rows.emplace_back(ratings.times[at], ratings.train[at]);
  std::ranges::stable_sort(rows, [](const auto& left, const auto& right) { return left.first < right.first; });
  for (std::size_t at = 0; at < rows.size(); ++at) std::tie(ratings.times[at], ratings.train[at]) = rows[at];
}

std::int64_t held_out_of(std::int64_t rows, double share) {
  return std::clamp<std::int64_t>(std::llround(share * static_cast<double>(rows)), 0,
                                  std::max<std::int64_t>(rows - 1, 0));
}

std::vector<bool> drawn_rows(const Ratings& ratings, const Settings& settings) {
  std::vector<bool> held_out(ratings.train.size());
  const Split split = split_samples(std::ssize(held_out), settings.eval_share, settings.seed);
  for (const std::int64_t index : split.eval) held_out[index] = true;
  return held_out;
}

// Rows with equal times stay on one side, so that every training row is earlier than every evaluation row.
std::vector<bool> latest_rows(const std::vector<double>& times, double share) {
  std::vector<bool> held_out(times.size());
  const std::int64_t wanted = held_out_of(std::ssize(times), share);
  if (wanted == 0) return held_out;
  auto [first, end] = std::ranges::equal_range(times, *(times.end() - wanted));
  if (first == times.begin()) first = end;
  if (first == times.end()) {
    throw InputError{"--split time: all rows have the same time. Check --time-column, or use --split random"};
  }
  std::fill(held_out.begin() + (first - times.begin()), held_out.end(), true);
  return held_out;
}

std::vector<bool> latest_rows_of_each_user(const Ratings& ratings, double share) {
  std::vector<std::int64_t> kept(ratings.user_ids.size());
  for (const Interaction& each : ratings.train) ++kept[each.user];
  for (std::int64_t& rows : kept) rows -= held_out_of(rows, share);
  std::vector<bool> held_out;
  held_out.reserve(ratings.train.size());
  for (const Interaction& each : ratings.train) held_out.push_back(kept[each.user]-- <= 0);
  return held_out;
}

Ratings with_eval_split_off(Ratings ratings, const Settings& settings) {
  const SplitRule rule = split_rule_of(settings);
  if (rule != SplitRule::kRandom) sort_by_time(ratings);
  const std::vector<double> times = std::exchange(ratings.times, std::vector<double>{});
  if (!ratings.eval.empty()) return ratings;
  const std::vector<bool> held_out = rule == SplitRule::kRandom ? drawn_rows(ratings, settings)
                                     : rule == SplitRule::kTime
                                         ? latest_rows(times, settings.eval_share)
                                         : latest_rows_of_each_user(ratings, settings.eval_share);
  ratings.eval.reserve(std::count(held_out.begin(), held_out.end(), true));
  std::size_t kept = 0;
  for (std::size_t at = 0; at < held_out.size(); ++at) {
    (held_out[at] ? ratings.eval.emplace_back() : ratings.train[kept++]) = ratings.train[at];
  }
  ratings.train.resize(kept);
  return ratings;
}

// A row is scored against every item, so all rows of a large table would take many times as long as an epoch.
std::int64_t rows_to_evaluate(const Ratings& ratings, const Settings& settings) {
  constexpr std::int64_t kScoresAlwaysAffordable = 1'000'000'000;
  constexpr std::int64_t kScoresForEachTrainingRow = 100;
  constexpr std::int64_t kLeastRows = 2'500;  // A recall's standard error is then at most 0.01.
  if (const std::int64_t asked = settings.option<std::int64_t>("eval-rows"); asked > 0) return asked;
  const std::int64_t scores = std::max(kScoresAlwaysAffordable, kScoresForEachTrainingRow * std::ssize(ratings.train));
  return std::max(kLeastRows, scores / std::ssize(ratings.item_ids));
}

void keep_a_sample(std::vector<Interaction>& rows, std::int64_t most, std::uint64_t seed) {
  if (std::ssize(rows) <= most) return;
  const Permutation order{std::ssize(rows), derive_seed(seed, SeedUse::kSplit, 1)};
  std::vector<Interaction> sample(most);
  for (std::int64_t at = 0; at < most; ++at) sample[at] = rows[order[at]];
  rows = std::move(sample);
}

}  // namespace

SplitRule split_rule_of(const Settings& settings) {
  const auto& rule = settings.option<std::string>("split");
  if (rule == "random") return SplitRule::kRandom;
  if (rule == "time") return SplitRule::kTime;
  if (rule == "user-time") return SplitRule::kUserTime;
  throw InputError{text("--split must be random, time or user-time, not ", in_quotes(rule))};
}

SplitRatings::SplitRatings(Ratings from, const Settings& settings)
    : in_time_order(split_rule_of(settings) != SplitRule::kRandom),
      ratings(with_eval_split_off(std::move(from), settings)),
      held_out(std::ssize(ratings.eval)),
      popularity_rank(ratings.item_ids.size()),
      user_starts(ratings.user_ids.size() + 1),
      by_user(ratings.train.size()) {
  keep_a_sample(ratings.eval, rows_to_evaluate(ratings, settings), settings.seed);
  std::vector<std::int64_t> counts(ratings.item_ids.size());
  position_in_user.reserve(ratings.train.size());
  for (const Interaction& each : ratings.train) {
    ++counts[each.item];
    position_in_user.push_back(static_cast<std::int32_t>(user_starts[each.user + 1]++));
  }
  std::partial_sum(user_starts.begin(), user_starts.end(), user_starts.begin());
  for (std::size_t at = 0; at < ratings.train.size(); ++at) {
    by_user[user_starts[ratings.train[at].user] + position_in_user[at]] = ratings.train[at].item;
  }

  const auto total = static_cast<double>(ratings.train.size());
  for (const std::int64_t count : counts) {
    log_frequency.push_back(
        static_cast<float>(std::log(static_cast<double>(std::max<std::int64_t>(count, 1)) / total)));
  }
  std::vector<std::int32_t> by_popularity(counts.size());
  std::iota(by_popularity.begin(), by_popularity.end(), 0);
  std::ranges::stable_sort(by_popularity, std::greater{}, [&](std::int32_t item) { return counts[item]; });
  for (std::int32_t rank = 0; rank < std::ssize(by_popularity); ++rank) popularity_rank[by_popularity[rank]] = rank;
}

}  // namespace lockstep
