// Ratings as samples for a recommender.
#pragma once

#include "zoo/recommender/split_ratings.h"
#include "zoo/recommender/towers.h"

namespace lockstep {

class InteractionDataset final : public Dataset {
 public:
  // The tensors of a batch of n samples. `kBagItems` holds each sample's history and then each sample's item, and
  // `kBagStarts` cuts it into those 2n bags. `kUserFeatures` and `kItemFeatures` each start a FeatureBags.
  enum Field : std::uint8_t {
    kUsers,
    kItems,
    kLogFrequencies,
    kPopularityRanks,
    kBagItems,
    kBagStarts,
    kUserMask,
    kUserFeatures,
    kItemFeatures = kUserFeatures + 3,
  };
  enum class Part : std::uint8_t { kTrain, kEval };

  InteractionDataset(const SplitRatings& data, Part part, const Settings& settings);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(interactions_); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;
  [[nodiscard]] std::string describe(std::int64_t index) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override;

 private:
  std::int64_t* write_history(std::int64_t* to, const Sample& sample) const;
  [[nodiscard]] bool shows_user(const Sample& sample) const;

  const SplitRatings& data_;
  Part part_;
  const std::vector<Interaction>& interactions_;
  std::int64_t history_;
  double user_dropout_;
};

// All items, as batches of InteractionDataset's fields in which those of users are empty.
class ItemDataset final : public Dataset {
 public:
  explicit ItemDataset(const Ratings& ratings) : ratings_(ratings) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(ratings_.item_ids); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;

 private:
  const Ratings& ratings_;
};

}  // namespace lockstep
