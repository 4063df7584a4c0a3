#include "worker/models/interactions.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "worker/models/fingerprint.h"
#include "worker/plan/batch_plan.h"

namespace lockstep {
namespace {

Ratings with_eval_split_off(Ratings ratings, double eval_share, std::uint64_t seed) {
  if (!ratings.eval.empty()) return ratings;
  const Split split = split_samples(std::ssize(ratings.train), eval_share, seed);
  for (const std::int64_t index : split.eval) ratings.eval.push_back(ratings.train[index]);
  for (std::size_t kept = 0; kept < split.train.size(); ++kept) ratings.train[kept] = ratings.train[split.train[kept]];
  ratings.train.resize(split.train.size());
  return ratings;
}

}  // namespace

Catalogue::Catalogue(Ratings from, double eval_share, std::uint64_t seed)
    : ratings(with_eval_split_off(std::move(from), eval_share, seed)),
      popularity_rank(ratings.item_ids.size()),
      user_starts(ratings.user_ids.size() + 1),
      by_user(ratings.train.size()) {
  std::vector<std::int64_t> counts(ratings.item_ids.size());
  place_with_user.reserve(ratings.train.size());
  for (const Interaction& each : ratings.train) {
    ++counts[each.item];
    place_with_user.push_back(static_cast<std::int32_t>(user_starts[each.user + 1]++));
  }
  std::partial_sum(user_starts.begin(), user_starts.end(), user_starts.begin());
  for (std::size_t at = 0; at < ratings.train.size(); ++at) {
    by_user[user_starts[ratings.train[at].user] + place_with_user[at]] = ratings.train[at].item;
  }

  const auto total = static_cast<double>(ratings.train.size());
  for (const std::int64_t count : counts) {
    log_share.push_back(static_cast<float>(std::log(static_cast<double>(std::max<std::int64_t>(count, 1)) / total)));
  }
  std::vector<std::int32_t> by_popularity(counts.size());
  std::iota(by_popularity.begin(), by_popularity.end(), 0);
  std::ranges::stable_sort(by_popularity, std::greater{}, [&](std::int32_t item) { return counts[item]; });
  for (std::int32_t rank = 0; rank < std::ssize(by_popularity); ++rank) popularity_rank[by_popularity[rank]] = rank;
}

InteractionDataset::InteractionDataset(const Catalogue& catalogue, Part part, std::int64_t history)
    : catalogue_(catalogue),
      part_(part),
      interactions_(part == Part::kTrain ? catalogue.ratings.train : catalogue.ratings.eval),
      history_(history) {}

Batch InteractionDataset::load(std::span<const Sample> samples) const {
  const std::int64_t count = std::ssize(samples);
  Batch batch{.tensors = {at::empty({count}, at::kLong), at::empty({count}, at::kLong),
                          at::empty({count, 1}, at::kFloat), at::empty({count}, at::kLong),
                          at::empty({count * (history_ + 1)}, at::kLong), at::empty({2 * count}, at::kLong)}};
  const auto ids = [&](Field field) { return batch.tensors[field].data_ptr<std::int64_t>(); };
  std::int64_t* const users = ids(kUsers);
  std::int64_t* const items = ids(kItems);
  std::int64_t* const ranks = ids(kPopularityRanks);
  std::int64_t* const starts = ids(kBagStarts);
  std::int64_t* const bags = ids(kBagItems);
  auto* const log_shares = batch.tensors[kLogShares].data_ptr<float>();

  std::int64_t* end = bags;
  for (std::int64_t at = 0; at < count; ++at) {
    const Interaction& interaction = interactions_[samples[at].index];
    users[at] = interaction.user;
    items[at] = interaction.item;
    log_shares[at] = catalogue_.log_share[interaction.item];
    ranks[at] = catalogue_.popularity_rank[interaction.item];
    starts[at] = end - bags;
    if (history_ > 0) end = write_history(end, samples[at]);
  }
  std::iota(starts + count, starts + (2 * count), end - bags);
  end = std::copy_n(items, count, end);
  batch.tensors[kBagItems] = batch.tensors[kBagItems].narrow(0, 0, end - bags);
  return batch;
}

// All of a short history; from a long one, a draw from each of `history_` equal stretches, so none comes twice.
std::int64_t* InteractionDataset::write_history(std::int64_t* to, const Sample& sample) const {
  const std::int32_t user = interactions_[sample.index].user;
  const std::int32_t* const theirs = catalogue_.by_user.data() + catalogue_.user_starts[user];
  const std::int64_t all = catalogue_.user_starts[user + 1] - catalogue_.user_starts[user];
  const std::int64_t own = part_ == Part::kTrain ? catalogue_.place_with_user[sample.index] : all;
  const std::int64_t others = own < all ? all - 1 : all;
  const std::int64_t wanted = std::min(history_, others);
  Random random{sample.seed};
  for (std::int64_t drawn = 0, first = 0; drawn < wanted; ++drawn) {
    const std::int64_t end = (drawn + 1) * others / wanted;
    const std::int64_t place = first + random.below(end - first);
    *to++ = theirs[place < own ? place : place + 1];
    first = end;
  }
  return to;
}

std::string InteractionDataset::describe(std::int64_t index) const {
  return text("user ", in_quotes(catalogue_.ratings.user_ids[interactions_[index].user]), " with item ",
              in_quotes(catalogue_.ratings.item_ids[interactions_[index].item]));
}

std::uint64_t InteractionDataset::fingerprint() const { return fingerprint_of(interactions_); }

}  // namespace lockstep
