// Ratings as samples for a recommender.
#pragma once

#include <memory>

#include "worker/input/ratings.h"
#include "worker/task/task.h"

namespace lockstep {

// The training interactions, and what is derived from them alone.
struct Catalogue {
  Catalogue(Ratings from, double eval_share, std::uint64_t seed);

  Ratings ratings;
  std::vector<float> log_share;               // By item: the log of its share of the training interactions.
  std::vector<std::int32_t> popularity_rank;  // By item, from 0.
  std::vector<std::int64_t> user_starts;      // User u's interactions are by_user[user_starts[u], user_starts[u + 1]).
  std::vector<std::int32_t> by_user;          // Their items.
  std::vector<std::int32_t> place_with_user;  // By training interaction: its position among its user's.
};

class InteractionDataset final : public Dataset {
 public:
  // The tensors of a batch. A user's history is drawn from their training interactions, never from the sample itself.
  // `kBagItems` holds each sample's history and then each sample's item, and `kBagStarts` cuts it into those 2n bags.
  enum Field : std::uint8_t { kUsers, kItems, kLogShares, kPopularityRanks, kBagItems, kBagStarts };
  enum class Part : std::uint8_t { kTrain, kEval };

  InteractionDataset(const Catalogue& catalogue, Part part, std::int64_t history);

  [[nodiscard]] std::int64_t size() const override { return std::ssize(interactions_); }
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override;
  [[nodiscard]] std::string describe(std::int64_t index) const override;
  [[nodiscard]] std::uint64_t fingerprint() const override;

 private:
  std::int64_t* write_history(std::int64_t* to, const Sample& sample) const;

  const Catalogue& catalogue_;
  Part part_;
  const std::vector<Interaction>& interactions_;
  std::int64_t history_;
};

}  // namespace lockstep
