#include "python/src/fit/own_updater.h"

#include <ATen/ops/from_blob.h>

#include "base/text.h"

namespace lockstep {
namespace {

struct Trained {
  Parameter parameter;
  at::Tensor average;
  std::int64_t updates = 0;
};

// from_blob wants a mutable pointer even for a tensor that is only read.
at::Tensor view_of(const void* data, at::IntArrayRef sizes, at::IntArrayRef strides, at::TensorOptions options) {
  return at::from_blob(const_cast<void*>(data), sizes, strides, options);
}

class OwnUpdater final : public Updater {
 public:
  OwnUpdater(OwnOptimizer& optimizer, double decay, const Model& model, Device& device)
      : optimizer_(optimizer), decay_(decay), device_(device) {
    for (const auto* kind : {&model.dense(), &model.tables()}) {
      for (const Parameter& parameter : *kind) {
        trained_.push_back({parameter, decay > 0 ? parameter.tensor.variable_data().clone() : at::Tensor{}});
      }
    }
  }

  void register_in(Registry& registry) override {
    for (Trained& each : trained_) {
      if (each.average.defined()) registry.add(text("average/", each.parameter.name), each.average);
      registry.add(text("updates/", each.parameter.name), each.updates);
    }
    registry.add(optimizer_);
  }

  void apply(const Update& update) override {
    optimizer_.step(gradients_of(update), update.gradient_scale);
    if (decay_ == 0) return;
    // Every row of a table, since this optimizer may move those that got no gradient.
    for (const Trained& each : trained_) {
      device_.updates().update_average(each.average.data_ptr<float>(), each.parameter.tensor.const_data_ptr<float>(),
                                       each.average.numel(), {decay_, update.number});
    }
  }

  [[nodiscard]] double learning_rate(double /*scheduled*/) const override { return optimizer_.learning_rate(); }

  std::vector<std::pair<at::Tensor, at::Tensor>> averages(std::int64_t /*updates*/) override {
    std::vector<std::pair<at::Tensor, at::Tensor>> averages;
    for (const Trained& each : trained_) {
      if (each.average.defined()) averages.emplace_back(each.parameter.tensor, each.average);
    }
    return averages;
  }

  void restart_averages() override {
    for (const auto& [weights, average] : averages(0)) average.copy_(weights.variable_data());
  }

  [[nodiscard]] std::vector<std::string> never_updated() const override {
    std::vector<std::string> names;
    for (const Trained& each : trained_) {
      if (each.updates == 0) names.push_back(each.parameter.name);
    }
    return names;
  }

 private:
  std::vector<GradientView> gradients_of(const Update& update) {
    std::vector<GradientView> gradients;
    auto next = trained_.begin();
    for (const float* gradient : update.dense) {
      Trained& each = *next++;
      if (gradient == nullptr) continue;
      const at::Tensor& weights = each.parameter.tensor;
      gradients.push_back({weights, view_of(gradient, weights.sizes(), weights.strides(), weights.options())});
      ++each.updates;
    }
    for (const Rows* rows : update.tables) {
      Trained& each = *next++;
      if (rows == nullptr) continue;
      std::int64_t count = 0;
      device_.copy(&count, rows->count, sizeof count);
      device_.synchronize();
      const at::Tensor& table = each.parameter.tensor;
      gradients.push_back({table, view_of(rows->values, {count, table.size(1)}, {table.size(1), 1}, table.options()),
                           view_of(rows->ids, {count}, {1}, table.options().dtype(at::kLong))});
      ++each.updates;
    }
    return gradients;
  }

  OwnOptimizer& optimizer_;
  double decay_;
  Device& device_;
  std::vector<Trained> trained_;  // Dense parameters, then tables.
};

}  // namespace

std::unique_ptr<Updater> make_own_updater(OwnOptimizer& optimizer, const Settings& settings, const Model& model,
                                          Device& device) {
  return std::make_unique<OwnUpdater>(optimizer, settings.ema, model, device);
}

}  // namespace lockstep
