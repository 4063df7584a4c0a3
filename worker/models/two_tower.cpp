#include "worker/models/two_tower.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/empty.h>

#include "worker/models/in_batch_softmax.h"
#include "worker/models/interactions.h"

namespace lockstep {
namespace {

using Field = InteractionDataset::Field;
using Part = InteractionDataset::Part;

at::Tensor make_table(std::size_t rows, std::int64_t width, c10::Device device) {
  constexpr double kBound = 0.05;
  return at::empty({static_cast<std::int64_t>(rows), width}).uniform_(-kBound, kBound).to(device).requires_grad_();
}

class TwoTower final : public Task, public BatchWideLoss {
 public:
  TwoTower(Ratings ratings, const Settings& settings, c10::Device device)
      : catalogue_(std::move(ratings), settings.eval_share, settings.seed),
        train_(catalogue_, Part::kTrain, settings.option<std::int64_t>("history")),
        eval_(catalogue_, Part::kEval, settings.option<std::int64_t>("history")),
        width_(settings.option<std::int64_t>("dim")),
        users_(make_table(catalogue_.ratings.user_ids.size(), width_, device)),
        items_(make_table(catalogue_.ratings.item_ids.size(), width_, device)) {}

  ModelTensors tensors() override {
    return {.parameters = {{.name = "users.weight", .tensor = users_, .table = true},
                           {.name = "items.weight", .tensor = items_, .table = true}}};
  }

  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_.size() > 0 ? &eval_ : nullptr; }
  [[nodiscard]] std::int64_t skipped_samples() const override { return catalogue_.ratings.skipped_rows; }

  // An item's vector, and the log of its share of the data.
  [[nodiscard]] std::int64_t shared_width() const override { return width_ + 1; }

  Emitted emit(const Batch& batch) override {
    const auto [users, items] = towers(batch);
    return {.own = users, .shared = at::cat({items, batch.tensors[Field::kLogShares]}, 1)};
  }

  // An item is a negative as often as it is popular. Subtracting its log share undoes that, so the scores estimate a
  // softmax over all items (Yi et al., RecSys 2019).
  Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t first) override {
    return {in_batch_softmax_loss(own, all_shared, first), static_cast<double>(own.size(0))};
  }

  // Ranks each sample's item among all items, a block of them at a time. A tie counts against it.
  Tallies evaluate(const Batch& batch) override {
    constexpr std::int64_t kItemsAtOnce = 16384;
    const auto [users, items] = towers(batch);
    const at::Tensor own_scores = users.mul(items).sum(1, /*keepdim=*/true);
    at::Tensor beaten = at::empty({users.size(0)}, users.options().dtype(at::kLong)).zero_();
    std::vector<at::Tensor> log_sums;
    for (std::int64_t first = 0; first < items_.size(0); first += kItemsAtOnce) {
      const at::Tensor scores = users.mm(items_.slice(0, first, first + kItemsAtOnce).t());
      const at::Tensor ids = at::arange(first, first + scores.size(1), beaten.options());
      // The item itself is left out by id, as its score here may differ from `own_scores` in the last bit.
      beaten += scores.lt(own_scores).logical_and_(ids.ne(batch.tensors[Field::kItems].unsqueeze(1))).sum(1);
      log_sums.push_back(scores.logsumexp(1, /*keepdim=*/true));
    }
    const at::Tensor ranks = beaten.neg_().add_(items_.size(0) - 1);
    const auto count = static_cast<double>(users.size(0));
    const auto recall = [&](const at::Tensor& of, int top) { return Tally{of.lt(top).sum().item<double>(), count}; };
    const at::Tensor losses = at::cat(log_sums, 1).logsumexp(1, /*keepdim=*/true).sub(own_scores);
    return {{"loss", {losses.sum().item<double>(), count}},
            {"recall@10", recall(ranks, 10)},
            {"recall@100", recall(ranks, 100)},
            {"popularity_recall@100", recall(batch.tensors[Field::kPopularityRanks], 100)}};
  }

 private:
  // Histories and items come from one lookup. Two would give autograd two sparse gradients, which it adds slowly.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> towers(const Batch& batch) const {
    constexpr std::int64_t kMean = 1;
    const at::Tensor users = at::embedding(users_, batch.tensors[Field::kUsers], -1, false, /*sparse=*/true);
    const std::vector<at::Tensor> bags =
        std::get<0>(at::embedding_bag(items_, batch.tensors[Field::kBagItems], batch.tensors[Field::kBagStarts], false,
                                      kMean, /*sparse=*/true))
            .chunk(2);
    return {users.add(bags[0]), bags[1]};
  }

  Catalogue catalogue_;
  InteractionDataset train_;
  InteractionDataset eval_;
  std::int64_t width_;
  at::Tensor users_;
  at::Tensor items_;
};

}  // namespace

ModelInfo two_tower_info() {
  return {.name = "two-tower",
          .summary = "a recommender with user and item tables, for a table of ratings",
          .defaults = {.eval_share = 0.2,
                       .epochs = 3,
                       .batch = 1024,
                       .optimizer = Optimizer::kAdagrad,
                       .lr = 0.05,
                       .epsilon = 1e-10,
                       .warmup = 0.05},
          .options = {{"dim", "The length of a user's or an item's vector", std::int64_t{64}, 1, 65536},
                      {"history", "Add the mean of up to this many of a user's items to their vector", std::int64_t{0},
                       0, 65536},
                      {"user-column", "The users' column, by name or position from 1", std::string{}},
                      {"item-column", "The items' column, by name or position from 1", std::string{}}}};
}

std::unique_ptr<Task> make_two_tower(Ratings ratings, const Settings& settings, c10::Device device) {
  return std::make_unique<TwoTower>(std::move(ratings), settings, device);
}

}  // namespace lockstep
