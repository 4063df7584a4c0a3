#include "python/src/fit/own_updater.h"

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

class OwnUpdater final : public Updater {
 public:
  OwnUpdater(OwnOptimizer& optimizer, const Settings& settings, const Model& model, Device& device)
      : Updater(settings, model, device), optimizer_(optimizer) {}

  void register_in(Registry& registry) override {
    Updater::register_in(registry);
    optimizer_.use_masters(model_.masters().all());
    registry.add("varying", optimizer_.state(), Placement::kReplicated);
  }

  void apply(const Update& update) override {
    optimizer_.step([&] { return scaled_gradients(model_, update); });
    round_masters(trained_.size());
    auto next = trained_.begin();
    for (const float* gradient : update.dense) (*next++)->updates += gradient != nullptr ? 1 : 0;
    for (const Rows* rows : update.tables) (*next++)->updates += rows != nullptr ? 1 : 0;
    if (settings_.ema == 0) return;

    // Average every row of a table, since the script's optimizer may also change rows that got no gradient.
    list_.clear();
    for (const Trained* each : trained_) {
      const at::Tensor& weights = each->parameter.tensor;
      if (weights.strides() != each->average.strides()) {
        weights.set_data(TensorLayout{each->average}.of(weights.variable_data(), each->parameter.name));
      }
      list_.push_back(each->averaging({settings_.ema, update.number}));
    }
    kernels_.update_all(list_);
  }

  [[nodiscard]] double learning_rate(double /*scheduled*/) const override { return optimizer_.learning_rate(); }

 private:
  OwnOptimizer& optimizer_;
  std::vector<DenseUpdate> list_;
};

}  // namespace

std::unique_ptr<Updater> make_own_updater(OwnOptimizer& optimizer, const Settings& settings, const Model& model,
                                          Device& device) {
  if (model.shards_dense()) {
    throw InputError{
        "`shard` can split only a built-in optimizer's state. The script's own may read a whole parameter, or "
        "several, and could not finish a step that a lost worker cut short. Name a built-in one, or give "
        "shard=\"tables\" or none."};
  }
  for (const Table* table : model.sharded_tables()) {
    if (table->options().optimizer && table->options().lr) continue;
    throw InputError{
        text("the script's own optimizer cannot update the table ", in_quotes(table->options().name),
             ", whose rows are with their owners. Give that Table an `optimizer` and an `lr` of its own.")};
  }
  return std::make_unique<OwnUpdater>(optimizer, settings, model, device);
}

}  // namespace lockstep
