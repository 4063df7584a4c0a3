#include "zoo/recommender/towers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"

namespace lockstep {
namespace {

at::Tensor uniform_parameter(at::IntArrayRef shape, double bound, c10::Device device) {
  return at::empty(shape).uniform_(-bound, bound).to(device).requires_grad_();
}

std::unique_ptr<Table> make_table(const char* name, std::size_t rows, std::int64_t width, std::size_t field) {
  if (rows == 0) return nullptr;
  return std::make_unique<Table>(
      Table::Options{.name = name,
                     .width = width,
                     .ids = [field](const Batch& batch) { return std::vector{batch.tensors[field]}; },
                     .rows = static_cast<std::int64_t>(rows)});
}

}  // namespace

void append_feature_bags(const Features& features, std::span<const std::int64_t> ids, std::vector<at::Tensor>& to) {
  if (features.names.empty()) ids = {};
  std::int64_t total = 0;
  for (const std::int64_t id : ids) total += id == kUnknownId ? 0 : features.starts[id + 1] - features.starts[id];
  auto* const entries = to.emplace_back(at::empty({total}, at::kLong)).data_ptr<std::int64_t>();
  auto* starts = to.emplace_back(at::empty({std::ssize(ids)}, at::kLong)).data_ptr<std::int64_t>();
  auto* const weights = to.emplace_back(at::empty({total}, at::kFloat)).data_ptr<float>();
  std::int64_t end = 0;
  for (const std::int64_t id : ids) {
    *starts++ = end;
    if (id == kUnknownId) continue;
    for (std::int64_t at = features.starts[id]; at < features.starts[id + 1]; ++at, ++end) {
      entries[end] = features.entries[at];
      weights[end] = features.weights[at];
    }
  }
}

std::vector<std::int64_t> hidden_widths(const Settings& settings) {
  constexpr std::int64_t kWidest = 65536;
  const auto& spelled = settings.option<std::string>("layers");
  std::string words = spelled;
  std::ranges::replace(words, ',', ' ');
  std::vector<std::int64_t> widths;
  for (std::istringstream in{words}; !(in >> std::ws).eof();) {
    std::int64_t& width = widths.emplace_back();
    if (!(in >> width) || width < 1 || width > kWidest) {
      throw InputError{
          text("--layers takes widths from 1 to ", kWidest, ", such as 256,128, not ", in_quotes(spelled))};
    }
  }
  return widths;
}

Towers::Towers(const Settings& settings, Rows rows, IdFields fields, c10::Device device)
    : has_history_(settings.option<std::int64_t>("history") > 0) {
  const auto width = settings.option<std::int64_t>("dim");
  users_.table = make_table("users", rows.users, width, fields.users);
  items_.table = make_table("items", rows.items, width, fields.items);
  users_.features = make_table("user_features", rows.user_features, width, fields.user_features);
  items_.features = make_table("item_features", rows.item_features, width, fields.item_features);

  std::vector<std::int64_t> widths = hidden_widths(settings);
  if (widths.empty()) return;
  widths.push_back(width);
  for (Tower* tower : {&users_, &items_}) {
    std::int64_t inputs = width * (1 + (tower == &users_ && has_history_ ? 1 : 0) + (tower->features ? 1 : 0));
    for (const std::int64_t outputs : widths) {
      const at::Tensor weights =
          uniform_parameter({outputs, inputs}, 1 / std::sqrt(static_cast<double>(inputs)), device);
      tower->layers.emplace_back(weights, uniform_parameter({outputs}, 0, device));
      inputs = outputs;
    }
  }
  // Drop the item tower's last bias. It shifts all of a user's scores alike, so its gradient is only rounding error.
  items_.layers.back().second.reset();
}

ModelTensors Towers::tensors() const {
  ModelTensors all;
  for (const auto& [side, tower] : {std::pair{"user", &users_}, std::pair{"item", &items_}}) {
    all.tables.push_back(tower->table.get());
    if (tower->features) all.tables.push_back(tower->features.get());
    for (std::size_t at = 0; at < tower->layers.size(); ++at) {
      const std::string name = text(side, "_layers.", 2 * at);  // As in a Sequential with a ReLU between them.
      all.parameters.push_back({.name = name + ".weight", .tensor = tower->layers[at].first});
      if (!tower->layers[at].second.defined()) continue;
      all.parameters.push_back({.name = name + ".bias", .tensor = tower->layers[at].second, .decays = false});
    }
  }
  return all;
}

at::Tensor Towers::Tower::apply(std::vector<at::Tensor> parts, FeatureBags bags) const {
  if (features) parts.push_back(features->bag(bags[0], bags[1], BagMode::kSum, bags[2]));
  at::Tensor sum = parts.front();
  for (std::size_t at = 1; at < parts.size(); ++at) sum = sum.add(parts[at]);
  if (layers.empty()) return sum;
  at::Tensor hidden = at::cat(parts, 1);
  for (std::size_t at = 0; at < layers.size(); ++at) {
    hidden = at::linear(at == 0 ? hidden : hidden.relu(), layers[at].first, layers[at].second);
  }
  return sum.add(hidden);
}

at::Tensor Towers::mean_rows(const at::Tensor& items, const at::Tensor& bag_starts) const {
  return items_.table->bag(items, bag_starts, BagMode::kMean);
}

at::Tensor Towers::users(const at::Tensor& ids, const at::Tensor& mask, const at::Tensor& mean_history,
                         FeatureBags features) const {
  const at::Tensor rows = (*users_.table)(ids);
  std::vector parts{mask.defined() ? rows.mul(mask) : rows};
  if (has_history_) parts.push_back(mean_history);
  return users_.apply(std::move(parts), features);
}

at::Tensor Towers::items(const at::Tensor& rows, FeatureBags features) const { return items_.apply({rows}, features); }

}  // namespace lockstep
