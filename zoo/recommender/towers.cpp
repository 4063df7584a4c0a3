#include "zoo/recommender/towers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::int64_t kSumOfBag = 0;
constexpr std::int64_t kMeanOfBag = 1;

at::Tensor uniform_parameter(at::IntArrayRef shape, double bound, c10::Device device) {
  return at::empty(shape).uniform_(-bound, bound).to(device).requires_grad_();
}

at::Tensor make_table(std::size_t rows, std::int64_t width, c10::Device device) {
  return rows == 0 ? at::Tensor{} : uniform_parameter({static_cast<std::int64_t>(rows), width}, 0.05, device);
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

Towers::Towers(const Settings& settings, Rows rows, c10::Device device)
    : has_history_(settings.option<std::int64_t>("history") > 0) {
  const auto width = settings.option<std::int64_t>("dim");
  users_.table = make_table(rows.users, width, device);
  items_.table = make_table(rows.items, width, device);
  users_.features = make_table(rows.user_features, width, device);
  items_.features = make_table(rows.item_features, width, device);

  std::vector<std::int64_t> widths = hidden_widths(settings);
  if (widths.empty()) return;
  widths.push_back(width);
  for (Tower* tower : {&users_, &items_}) {
    std::int64_t inputs =
        width * (1 + (tower == &users_ && has_history_ ? 1 : 0) + (tower->features.defined() ? 1 : 0));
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
    all.parameters.push_back({.name = text(side, "s.weight"), .tensor = tower->table, .table = true});
    if (tower->features.defined()) {
      all.parameters.push_back({.name = text(side, "_features.weight"), .tensor = tower->features, .table = true});
    }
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
  if (features.defined()) {
    parts.push_back(
        std::get<0>(at::embedding_bag(features, bags[0], bags[1], false, kSumOfBag, /*sparse=*/true, bags[2])));
  }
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
  return std::get<0>(at::embedding_bag(items_.table, items, bag_starts, false, kMeanOfBag, /*sparse=*/true));
}

at::Tensor Towers::users(const at::Tensor& ids, const at::Tensor& mask, const at::Tensor& mean_history,
                         FeatureBags features) const {
  const at::Tensor rows = at::embedding(users_.table, ids, -1, false, /*sparse=*/true);
  std::vector parts{mask.defined() ? rows.mul(mask) : rows};
  if (has_history_) parts.push_back(mean_history);
  return users_.apply(std::move(parts), features);
}

at::Tensor Towers::items(const at::Tensor& rows, FeatureBags features) const { return items_.apply({rows}, features); }

at::Tensor Towers::all_items(const Features& features) const {
  constexpr std::int64_t kItemsAtOnce = 8192;
  at::Tensor table = items_.table.detach();
  if (!items_.features.defined() && items_.layers.empty()) return table;
  at::Tensor vectors = table.new_empty(table.sizes());
  for (std::int64_t first = 0; first < table.size(0); first += kItemsAtOnce) {
    const at::Tensor rows = table.slice(0, first, first + kItemsAtOnce);
    std::vector<std::int64_t> ids(rows.size(0));
    std::iota(ids.begin(), ids.end(), first);
    std::vector<at::Tensor> bags;
    append_feature_bags(features, ids, bags);
    for (at::Tensor& tensor : bags) tensor = tensor.to(table.device());
    vectors.narrow(0, first, rows.size(0)).copy_(items(rows, FeatureBags{bags}));
  }
  return vectors;
}

}  // namespace lockstep
