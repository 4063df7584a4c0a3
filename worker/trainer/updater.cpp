#include "worker/trainer/updater.h"

#include <ATen/ops/_foreach_copy.h>

#include <ATen/ops/empty_like.h>

#include "base/text.h"

namespace lockstep {
namespace {

template <class T>
T* data_or_null(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.data_ptr<T>() : nullptr;
}

}  // namespace

std::vector<Gradient> scaled_gradients(const Model& model, const Update& update) {
  std::vector<Gradient> gradients;
  at::Tensor all;
  for (std::size_t at = 0; at < update.dense.size(); ++at) {
    if (update.dense[at] == nullptr) continue;
    const at::Tensor& weights = model.dense()[at].tensor;
    const std::span totals = update.all_dense;
    if (!all.defined())
      all =
          borrowed(totals.data(), {std::ssize(totals)}, weights.options().dtype(at::kFloat)).mul(update.gradient_scale);
    gradients.push_back(
        {weights, all.as_strided(weights.sizes(), weights.strides(), update.dense[at] - totals.data())});
  }
  for (std::size_t at = 0; at < update.tables.size(); ++at) {
    const Rows* const rows = update.tables[at];
    if (rows == nullptr) continue;
    const at::Tensor& table = model.tables()[at].tensor;
    const auto count = static_cast<std::int64_t>(rows->capacity);
    gradients.push_back(
        {table,
         borrowed(rows->values, {count, table.size(1)}, table.options().dtype(at::kFloat)).mul(update.gradient_scale),
         borrowed(rows->ids, {count}, table.options().dtype(at::kLong)).clone()});
  }
  return gradients;
}

UpdateTarget Updater::Trained::target() const {
  return {data_or_null<float>(master.defined() ? master : parameter.tensor), data_or_null<float>(first_moment),
          data_or_null<float>(second_moment), data_or_null<float>(average), data_or_null<std::int64_t>(averaged_until)};
}

DenseUpdate Updater::Trained::averaging(Averaging how) const {
  return {.target = target(), .count = static_cast<std::size_t>(average.numel()), .rule = {.averaging = how}};
}

void Updater::init_missing_state() {
  trained_.clear();
  for (const auto* kind : {&model_.dense(), &model_.tables()}) {
    if (kind == &model_.dense() && model_.shards_dense()) continue;
    for (const Parameter& parameter : *kind) {
      const auto [place, is_new] =
          by_name_.try_emplace(parameter.name, Trained{parameter, model_.masters().of(parameter.tensor)});
      Trained& each = *trained_.emplace_back(&place->second);
      if (!is_new) continue;
      if (settings_.ema > 0) each.average = each.weights().clone();
      init_optimizer_state(each);
    }
  }
}

void Updater::round_masters(std::size_t count) const {
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> masters;
  for (const Trained* each : std::span{trained_}.first(count)) {
    if (!each->master.defined()) continue;
    weights.push_back(each->parameter.tensor.variable_data());
    masters.push_back(each->master);
  }
  if (!weights.empty()) at::_foreach_copy_(weights, masters);
}

void Updater::register_in(Registry& registry) {
  for (Trained* each : trained_) {
    const auto add = [&](std::string_view prefix, const at::Tensor& tensor) {
      if (tensor.defined()) registry.add(text(prefix, each->parameter.name), tensor);
    };
    add(kFirstMoment, each->first_moment);
    add(kSecondMoment, each->second_moment);
    add(kAverage, each->average);
    add(kAveragedUntil, each->averaged_until);
    registry.add(text(Registry::kUpdatesPrefix, each->parameter.name), each->updates);
  }
}

std::vector<Updater::Average> Updater::averages(std::int64_t updates) {
  std::vector<Average> averages;
  for (const Trained* each : trained_) {
    if (!each->average.defined()) continue;
    // Lazy averages are brought up to date in a copy. In place, their rounding would depend on when a run evaluates.
    const at::Tensor average = averages_lazily(*each) ? at::empty_like(each->average) : each->average;
    if (averages_lazily(*each)) {
      kernels_.read_row_averages(average.data_ptr<float>(), each->target(), {average.size(0), average.size(1)},
                                 {settings_.ema, updates});
    }
    averages.push_back({each->parameter.tensor, average.to(each->parameter.tensor.scalar_type())});
  }
  return averages;
}

void Updater::restart_averages() {
  for (const Trained* each : trained_) {
    if (each->average.defined()) each->average.copy_(each->weights());
  }
}

std::vector<std::string> Updater::never_updated() const {
  std::vector<std::string> names;
  for (const Trained* each : trained_) {
    if (each->updates == 0 && each->parameter.tensor.requires_grad()) names.push_back(each->parameter.name);
  }
  return names;
}

AveragedWeights::AveragedWeights(const std::vector<Updater::Average>& averages, const Model& model) {
  for (const auto& [parameter, values] : averages) {
    const at::Tensor memory = parameter.variable_data();
    raw_.push_back({parameter, memory, model.shares_memory(parameter) ? memory.clone() : at::Tensor{}});
  }
  for (std::size_t at = 0; at < raw_.size(); ++at) {
    if (raw_[at].values.defined()) {
      raw_[at].memory.copy_(averages[at].values);
    } else {
      raw_[at].parameter.set_data(averages[at].values);
    }
  }
}

AveragedWeights::~AveragedWeights() {
  for (const auto& [parameter, memory, values] : raw_) {
    parameter.set_data(memory);
    if (values.defined()) memory.copy_(values);
  }
}

}  // namespace lockstep
