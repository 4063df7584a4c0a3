#include "worker/trainer/updater.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>

#include "base/text.h"

namespace lockstep {
namespace {

template <class T>
T* data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<T>() : nullptr;
}

struct Trained {
  Trained(Parameter trained, const Settings& settings)
      : parameter(std::move(trained)), weights(parameter.tensor.variable_data()) {
    const bool has_momentum = settings.optimizer == Optimizer::kSgd && settings.momentum != 0;
    if (has_momentum || settings.optimizer == Optimizer::kAdamW) first_moment = at::zeros_like(weights);
    if (settings.optimizer != Optimizer::kSgd) second_moment = at::zeros_like(weights);
    if (settings.ema > 0) average = weights.clone();
    if (settings.ema > 0 && parameter.table) averaged_until = weights.new_zeros({weights.size(0)}, at::kLong);
  }

  [[nodiscard]] UpdateTarget target() const {
    return {data_or_null<float>(weights), data_or_null<float>(first_moment), data_or_null<float>(second_moment),
            data_or_null<float>(average), data_or_null<std::int64_t>(averaged_until)};
  }

  Parameter parameter;
  at::Tensor weights;
  at::Tensor first_moment;
  at::Tensor second_moment;
  at::Tensor average;
  at::Tensor averaged_until;
  std::int64_t updates = 0;
};

class FusedUpdater final : public Updater {
 public:
  FusedUpdater(const Settings& settings, const Model& model, Device& device)
      : settings_(settings), kernels_(device.updates()) {
    for (const Parameter& parameter : model.dense()) trained_.emplace_back(parameter, settings);
    for (const Parameter& parameter : model.tables()) trained_.emplace_back(parameter, settings);
  }

  void register_in(Registry& registry) override {
    for (Trained& each : trained_) {
      const auto add = [&](const char* kind, const at::Tensor& tensor) {
        if (tensor.defined()) registry.add(text(kind, "/", each.parameter.name), tensor);
      };
      add("first_moment", each.first_moment);
      add("second_moment", each.second_moment);
      add("average", each.average);
      add("averaged_until", each.averaged_until);
      registry.add(text("updates/", each.parameter.name), each.updates);
    }
  }

  void apply(const Update& update) override {
    auto each = trained_.begin();
    for (const float* gradient : update.dense) {
      const UpdateTarget target = each->target();
      const auto count = static_cast<std::size_t>(each->weights.numel());
      if (gradient != nullptr) {
        kernels_.update(target, gradient, count, next_rule(*each, update));
      } else if (target.average != nullptr) {
        kernels_.update_average(target.average, target.weights, count, {settings_.ema, update.number});
      }
      ++each;
    }
    for (const Rows* rows : update.tables) {
      if (rows != nullptr) kernels_.update_rows(each->target(), *rows, each->weights.size(1), next_rule(*each, update));
      ++each;
    }
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> averages(std::int64_t updates) override {
    std::vector<std::pair<at::Tensor, at::Tensor>> averages;
    for (const Trained& each : trained_) {
      if (!each.average.defined()) continue;
      // A table's rows catch up in a copy. In place, when and how often a run evaluates would change its rounding.
      const at::Tensor average = each.parameter.table ? at::empty_like(each.average) : each.average;
      if (each.parameter.table) {
        kernels_.read_row_averages(average.data_ptr<float>(), each.target(), {average.size(0), average.size(1)},
                                   {settings_.ema, updates});
      }
      averages.emplace_back(each.parameter.tensor, average);
    }
    return averages;
  }

  void restart_averages() override {
    for (const Trained& each : trained_) {
      if (each.average.defined()) each.average.copy_(each.weights);
    }
  }

  [[nodiscard]] std::vector<std::string> never_updated() const override {
    std::vector<std::string> names;
    for (const Trained& each : trained_) {
      if (each.updates == 0) names.push_back(each.parameter.name);
    }
    return names;
  }

 private:
  UpdateRule next_rule(Trained& each, const Update& update) const {
    return {.optimizer = settings_.optimizer,
            .gradient_scale = update.gradient_scale,
            .learning_rate = update.learning_rate,
            .weight_decay = each.parameter.decays ? settings_.weight_decay : 0,
            .momentum = settings_.momentum,
            .beta2 = settings_.beta2,
            .epsilon = settings_.epsilon,
            .step = ++each.updates,
            .averaging = {settings_.ema, update.number}};
  }

  const Settings& settings_;
  UpdateKernels& kernels_;
  std::vector<Trained> trained_;  // Dense parameters, then tables.
};

}  // namespace

std::unique_ptr<Updater> make_fused_updater(const Settings& settings, const Model& model, Device& device) {
  return std::make_unique<FusedUpdater>(settings, model, device);
}

std::unique_ptr<Updater> make_updater_for(Task& task, const Settings& settings, const Model& model, Device& device) {
  auto* const source = dynamic_cast<UpdaterSource*>(&task);
  return source != nullptr ? source->make_updater(settings, model, device)
                           : make_fused_updater(settings, model, device);
}

}  // namespace lockstep
