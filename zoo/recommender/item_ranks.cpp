#include "zoo/recommender/item_ranks.h"

#include <ATen/ops/arange.h>

#include <limits>

namespace lockstep {
namespace {

class ItemRanks final : public Ranking::Scores {
 public:
  ItemRanks(at::Tensor users, const at::Tensor& items, const at::Tensor& item_ids)
      : users_(std::move(users)),
        item_ids_(item_ids.unsqueeze(1)),
        own_scores_(users_.mul(items).sum(1, /*keepdim=*/true)),
        ranks_(item_ids.new_full({users_.size(0)}, -1)),
        log_sums_(users_.new_full({users_.size(0)}, -std::numeric_limits<double>::infinity(), at::kDouble)) {}

  void add(const at::Tensor& candidates, std::int64_t first) override {
    constexpr std::int64_t kUsersAtOnce = 128;
    const at::Tensor ids = at::arange(first, first + candidates.size(0), item_ids_.options());
    for (std::int64_t row = 0; row < users_.size(0); row += kUsersAtOnce) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, row, row + kUsersAtOnce); };
      const at::Tensor scores = part(users_).mm(candidates.t());
      // The item itself is left out by id, as its score here may differ from `own_scores_` in the last bit.
      const at::Tensor outscored = scores.lt(part(own_scores_)).logical_and_(ids.ne(part(item_ids_))).sum(1);
      part(ranks_).add_(candidates.size(0)).sub_(outscored);
      part(log_sums_).copy_(part(log_sums_).logaddexp(scores.logsumexp(1).to(at::kDouble)));
    }
  }

  Tallies tallies() override {
    return {{"loss", {log_sums_.sub(own_scores_.squeeze(1)).sum().item<double>(), static_cast<double>(users_.size(0))}},
            {"recall@10", recall_at(10, ranks_)},
            {"recall@100", recall_at(100, ranks_)}};
  }

 private:
  at::Tensor users_;
  at::Tensor item_ids_;
  at::Tensor own_scores_;
  at::Tensor ranks_;
  at::Tensor log_sums_;
};

}  // namespace

Tally recall_at(std::int64_t top, const at::Tensor& ranks) {
  return {ranks.lt(top).sum().item<double>(), static_cast<double>(ranks.size(0))};
}

std::unique_ptr<Ranking::Scores> rank_among_all_items(at::Tensor users, const at::Tensor& items,
                                                      const at::Tensor& item_ids) {
  return std::make_unique<ItemRanks>(std::move(users), items, item_ids);
}

}  // namespace lockstep
