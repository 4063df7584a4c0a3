// The built-in optimizers' state, and their calls to the update kernels. The formulas are in kernels/formulas-inl.h.
#include <ATen/ops/zeros_like.h>

#include "worker/trainer/updater.h"

namespace lockstep {
namespace {

class FusedUpdater final : public Updater {
 public:
  FusedUpdater(const Settings& settings, const Model& model, Device& device) : Updater(settings, model, device) {}

  [[nodiscard]] bool is_built_in() const override { return true; }

  // Parameters that share memory are stepped one after the other, as in PyTorch, and averaged once all have been.
  void apply(const Update& update) override {
    queued_.clear();
    auto next = trained_.begin();
    const std::span dense = std::span{update.dense}.first(model_.shards_dense() ? 0 : update.dense.size());
    for (const float* gradient : dense) {
      Trained& each = **next++;
      const bool shares = model_.shares_memory(each.parameter.tensor);
      if (gradient != nullptr) {
        DenseUpdate step{each.target(), gradient, static_cast<std::size_t>(each.parameter.tensor.numel()),
                         next_rule(each, update)};
        if (shares) {
          step.target.average = nullptr;
          kernels_.update_all({&step, 1});
        } else {
          queued_.push_back(step);
        }
      }
      if (shares || gradient == nullptr) queue_average(each, update);
    }
    for (const Rows* rows : update.tables) {
      Trained& each = **next++;
      UpdateTarget target = each.target();
      if (!averages_lazily(each)) {
        target.average = nullptr;
        queue_average(each, update);
      }
      if (rows == nullptr) continue;
      kernels_.update_rows(target, *rows, each.parameter.tensor.size(1), next_rule(each, update));
      if (each.master.defined()) round_rows(each, *rows);
    }
    kernels_.update_all(queued_);
    round_masters(dense.size());
  }

 private:
  static void round_rows(const Trained& table, const Rows& rows) {
    const at::Tensor weights = table.parameter.tensor.variable_data();
    const at::Tensor ids =
        borrowed(rows.ids, {static_cast<std::int64_t>(rows.capacity)}, weights.options().dtype(at::kLong));
    weights.index_copy_(0, ids, table.master.index_select(0, ids).to(weights.scalar_type()));
  }

  void init_optimizer_state(Trained& each) override {
    const at::Tensor weights = each.weights();
    if (has_first_moment(settings_, settings_.optimizer)) each.first_moment = at::zeros_like(weights);
    if (settings_.optimizer == Optimizer::kRowwiseAdagrad && each.parameter.table) {
      each.second_moment = weights.new_zeros({weights.size(0)});
    } else if (has_second_moment(settings_.optimizer)) {
      each.second_moment = at::zeros_like(weights);
    }
    if (settings_.ema > 0 && each.parameter.table)
      each.averaged_until = weights.new_zeros({weights.size(0)}, at::kLong);
  }

  void queue_average(const Trained& each, const Update& update) {
    if (each.average.defined()) queued_.push_back(each.averaging({settings_.ema, update.number}));
  }

  UpdateRule next_rule(Trained& each, const Update& update) const {
    return update_rule(settings_, update, each.parameter.decays, ++each.updates);
  }

  std::vector<DenseUpdate> queued_;
};

}  // namespace

std::unique_ptr<Updater> make_fused_updater(const Settings& settings, const Model& model, Device& device) {
  return std::make_unique<FusedUpdater>(settings, model, device);
}

}  // namespace lockstep
