#include "zoo/recommender/interactions.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "zoo/common/fingerprint.h"

namespace lockstep {

InteractionDataset::InteractionDataset(const SplitRatings& data, Part part, const Settings& settings)
    : data_(data),
      part_(part),
      interactions_(part == Part::kTrain ? data.ratings.train : data.ratings.eval),
      history_(settings.option<std::int64_t>("history")),
      user_dropout_(settings.option<double>("user-dropout")) {}

Batch InteractionDataset::load(std::span<const Sample> samples) const {
  const std::int64_t count = std::ssize(samples);
  Batch batch{.tensors = {at::empty({count}, at::kLong), at::empty({count}, at::kLong),
                          at::empty({count, 1}, at::kFloat), at::empty({count}, at::kLong),
                          at::empty({count * (history_ + 1)}, at::kLong), at::empty({2 * count}, at::kLong),
                          at::empty({count, 1}, at::kFloat)}};
  const auto ids = [&](Field field) { return batch.tensors[field].data_ptr<std::int64_t>(); };
  std::int64_t* const users = ids(kUsers);
  std::int64_t* const items = ids(kItems);
  std::int64_t* const ranks = ids(kPopularityRanks);
  std::int64_t* const starts = ids(kBagStarts);
  std::int64_t* const bags = ids(kBagItems);
  auto* const log_frequencies = batch.tensors[kLogFrequencies].data_ptr<float>();
  auto* const user_mask = batch.tensors[kUserMask].data_ptr<float>();

  std::int64_t* end = bags;
  for (std::int64_t at = 0; at < count; ++at) {
    const Interaction& interaction = interactions_[samples[at].index];
    users[at] = interaction.user;
    items[at] = interaction.item;
    log_frequencies[at] = data_.log_frequency[interaction.item];
    ranks[at] = data_.popularity_rank[interaction.item];
    user_mask[at] = shows_user(samples[at]) ? 1 : 0;
    starts[at] = end - bags;
    if (history_ > 0) end = write_history(end, samples[at]);
  }
  std::iota(starts + count, starts + (2 * count), end - bags);
  end = std::copy_n(items, count, end);
  batch.tensors[kBagItems] = batch.tensors[kBagItems].narrow(0, 0, end - bags);
  append_feature_bags(data_.ratings.user_features, {users, samples.size()}, batch.tensors);
  append_feature_bags(data_.ratings.item_features, {items, samples.size()}, batch.tensors);
  return batch;
}

// A history holds only training rows, and never the sample's own item, even if another row has it too.
std::int64_t* InteractionDataset::write_history(std::int64_t* to, const Sample& sample) const {
  const auto [user, item] = interactions_[sample.index];
  const std::span<const std::int32_t> theirs = data_.items_of(user);
  const std::int64_t all = std::ssize(theirs);
  const std::int64_t own = part_ == Part::kTrain ? data_.position_in_user[sample.index] : all;
  if (data_.in_time_order) {
    const std::int64_t first = std::max<std::int64_t>(own - history_, 0);
    return std::remove_copy(theirs.begin() + first, theirs.begin() + own, to, item);
  }
  // A short history is taken whole. A long one gives a draw from each of `history_` equal ranges, so no row repeats.
  const std::int64_t others = own < all ? all - 1 : all;
  const std::int64_t wanted = std::min(history_, others);
  Random random{sample.seed};
  for (std::int64_t drawn = 0, first = 0; drawn < wanted; ++drawn) {
    const std::int64_t end = (drawn + 1) * others / wanted;
    const std::int64_t place = first + random.below(end - first);
    *to = theirs[place < own ? place : place + 1];
    to += *to != item ? 1 : 0;
    first = end;
  }
  return to;
}

// With --user-dropout, training hides random users, and evaluation hides the users that training never saw.
bool InteractionDataset::shows_user(const Sample& sample) const {
  if (user_dropout_ == 0) return true;
  if (part_ == Part::kEval) return !data_.items_of(interactions_[sample.index].user).empty();
  return Random{derive_seed(sample.seed, kUserMask)}.unit() >= user_dropout_;
}

std::string InteractionDataset::describe(std::int64_t index) const {
  return text("user ", in_quotes(data_.ratings.user_ids[interactions_[index].user]), " with item ",
              in_quotes(data_.ratings.item_ids[interactions_[index].item]));
}

std::uint64_t InteractionDataset::fingerprint() const {
  std::uint64_t hash = fingerprint_of(interactions_);
  for (const Features* side : {&data_.ratings.user_features, &data_.ratings.item_features}) {
    if (!side->names.empty()) hash = derive_seed(hash, fingerprint_of(side->starts, side->entries, side->weights));
  }
  return hash;
}

Batch ItemDataset::load(std::span<const Sample> samples) const {
  using Field = InteractionDataset::Field;
  const at::Tensor items = at::empty({std::ssize(samples)}, at::kLong);
  std::ranges::transform(samples, items.data_ptr<std::int64_t>(), &Sample::index);
  Batch batch{.tensors = std::vector(Field::kItemFeatures, items.new_empty({0}))};
  batch.tensors[Field::kItems] = batch.tensors[Field::kBagItems] = items;
  append_feature_bags(ratings_.item_features, span_of_ids(items), batch.tensors);
  return batch;
}

}  // namespace lockstep
