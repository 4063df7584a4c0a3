// The best items for a user, or for a history of items, from a two-tower run.
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "base/text.h"
#include "zoo/common/table_row.h"
#include "zoo/recommender/split_ratings.h"
#include "zoo/recommender/towers.h"
#include "zoo/recommender/two_tower.h"
#include "zoo/zoo.h"

namespace lockstep {
namespace {

using Numbering = std::unordered_map<std::string_view, std::int64_t>;

// The tensors of one input. Its FeatureBags follow.
enum InputField : std::uint8_t { kUser, kMask, kHistory, kSeen };

Numbering numbering_of(const std::vector<std::string>& ids) {
  Numbering numbers(ids.size());
  for (std::int64_t number = 0; number < std::ssize(ids); ++number) numbers.emplace(ids[number], number);
  return numbers;
}

template <class T>
std::vector<T> values_of(const at::Tensor& tensor) {
  const at::Tensor plain = tensor.to(c10::CppTypeToScalarType<T>::value).contiguous();
  return {plain.const_data_ptr<T>(), plain.const_data_ptr<T>() + plain.numel()};
}

at::Tensor tensor_of(std::span<const std::int64_t> values) {
  at::Tensor tensor = at::empty({std::ssize(values)}, at::kLong);
  std::ranges::copy(values, tensor.data_ptr<std::int64_t>());
  return tensor;
}

InputError mismatched_asset(const std::string& name) {
  return InputError{text("the run's ", in_quotes(name), " does not fit its other assets; copy assets.json and ",
                         "assets.safetensors again, from the same run")};
}

// Loads an asset that holds `owners` lists of numbers below `bound`, and checks that it is consistent.
Features lists_in(const SavedRun& run, const std::string& name, std::size_t owners, std::size_t bound) {
  Features lists{.starts = values_of<std::int64_t>(run.tensor(name + ".starts")),
                 .entries = values_of<std::int32_t>(run.tensor(name + ".entries"))};
  const auto in_range = [&](std::int32_t entry) { return entry >= 0 && static_cast<std::size_t>(entry) < bound; };
  if (lists.starts.size() != owners + 1 || lists.starts.front() != 0 || !std::ranges::is_sorted(lists.starts) ||
      lists.starts.back() != std::ssize(lists.entries) || !std::ranges::all_of(lists.entries, in_range)) {
    throw mismatched_asset(name);
  }
  return lists;
}

Features features_in(const SavedRun& run, const std::string& name, std::size_t owners) {
  if (!run.has_asset(name)) return {};
  Features features = lists_in(run, name, owners, run.texts(name).size());
  features.names = run.texts(name);
  features.weights = values_of<float>(run.tensor(name + ".weights"));
  if (features.weights.size() != features.entries.size()) throw mismatched_asset(name);
  return features;
}

class Recommender final : public Predictor {
 public:
  Recommender(const SavedRun& run, const PredictOptions& options, c10::Device device)
      : top_(options.get<std::int64_t>("top")),
        keeps_seen_(options.get<bool>("keep-seen")),
        takes_histories_(options.get<bool>("history")),
        history_(run.settings().option<std::int64_t>("history")),
        in_time_order_(split_rule_of(run.settings()) != SplitRule::kRandom),
        hides_users_(run.settings().option<double>("user-dropout") > 0),
        user_ids_(run.texts("users")),
        item_ids_(run.texts("items")),
        numbers_(numbering_of(takes_histories_ ? item_ids_ : user_ids_)),
        seen_(lists_in(run, "seen", user_ids_.size(), item_ids_.size())),
        user_features_(features_in(run, "user_features", user_ids_.size())),
        item_features_(features_in(run, "item_features", item_ids_.size())),
        towers_(run.settings(),
                {user_ids_.size(), item_ids_.size(), user_features_.names.size(), item_features_.names.size()}, {},
                device),
        device_(device),
        width_(run.settings().option<std::int64_t>("dim")) {
    if (takes_histories_ && history_ == 0) {
      throw InputError{"--history needs a model that was trained with histories; train one with --history 20, say"};
    }
    if (run.has_asset("item_labels")) labels_ = run.texts("item_labels");
    labels_.resize(item_ids_.size());
    run.load_weights(towers_.tensors());
  }

  // The batch's `on_host` holds the number of unknown items that were dropped from a history.
  [[nodiscard]] Batch read(const std::string& input) const override {
    return takes_histories_ ? read_history(input) : read_user(input);
  }

  [[nodiscard]] std::size_t max_batch_size() const override {
    return std::clamp<std::size_t>(kMostFloats / std::min(top_, std::ssize(item_ids_)), 1, 256);
  }

  std::vector<Prediction> predict(std::span<const Batch> inputs) override {
    std::vector<at::Tensor> users;
    for (const Batch& input : inputs) {
      const std::vector<at::Tensor>& tensors = input.tensors;
      const at::Tensor history = towers_.mean_rows(tensors[kHistory], tensors[kHistory].new_zeros({1}));
      users.push_back(towers_.users(tensors[kUser], tensors[kMask], history, std::span{tensors}.last<3>()));
    }
    const auto [best, items] = best_items(at::cat(users), inputs);
    const std::int64_t top = best.size(1);
    const std::vector<float> scores = values_of<float>(best.cpu());
    const std::vector<std::int64_t> numbers = values_of<std::int64_t>(items.cpu());

    std::vector<Prediction> predictions;
    for (std::int64_t row = 0; row < std::ssize(inputs); ++row) {
      Prediction& prediction = predictions.emplace_back(Prediction{.warnings = warnings_for(inputs[row])});
      for (std::int64_t at = row * top; at < (row + 1) * top && scores[at] != kMinusInfinity; ++at) {
        prediction.top.push_back({item_ids_[numbers[at]], std::exp(scores[at]), labels_[numbers[at]]});
      }
      if (prediction.top.empty()) prediction.warnings.emplace_back("no item is new to them; --keep-seen ranks all");
    }
    return predictions;
  }

  // The dot product of a user's and an item's row is the score by which predict() ranks.
  [[nodiscard]] std::map<std::string, Vectors> vectors() const override {
    return {{"users", {user_ids_, width_, std::bind_front(&Recommender::user_vectors, this)}},
            {"items", {item_ids_, width_, std::bind_front(&Recommender::item_vectors, this)}}};
  }

 private:
  static constexpr std::int64_t kMostFloats = 1 << 24;
  static constexpr std::int64_t kItemsAtOnce = 16384;
  static constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

  static std::vector<std::int64_t> numbers_from(std::int64_t first, std::int64_t count) {
    std::vector<std::int64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
  }

  [[nodiscard]] at::Tensor user_vectors(std::int64_t first, std::int64_t count) const {
    const std::vector<std::int64_t> ids = numbers_from(first, count);
    std::vector<std::int64_t> shown;
    std::vector<std::int64_t> starts;
    std::vector<std::int64_t> histories;
    for (const std::int64_t user : ids) {
      const std::vector<std::int64_t> seen = seen_by(user);
      shown.push_back(shows(user, seen) ? 1 : 0);
      starts.push_back(std::ssize(histories));
      std::ranges::copy(history_of(seen), std::back_inserter(histories));
    }
    std::vector tensors{tensor_of(ids), tensor_of(shown).to(at::kFloat).unsqueeze(1), tensor_of(histories),
                        tensor_of(starts)};
    append_feature_bags(user_features_, ids, tensors);
    for (at::Tensor& tensor : tensors) tensor = tensor.to(device_);
    return towers_.users(tensors[0], tensors[1], towers_.mean_rows(tensors[2], tensors[3]),
                         std::span{tensors}.last<3>());
  }

  [[nodiscard]] at::Tensor item_vectors(std::int64_t first, std::int64_t count) const {
    const std::vector<std::int64_t> ids = numbers_from(first, count);
    std::vector tensors{tensor_of(ids)};
    append_feature_bags(item_features_, ids, tensors);
    for (at::Tensor& tensor : tensors) tensor = tensor.to(device_);
    return towers_.items_by_id(tensors[0], std::span{tensors}.last<3>());
  }

  // The log probabilities and the numbers of each user's best items. Only the first items' vectors are kept for reuse.
  std::pair<at::Tensor, at::Tensor> best_items(const at::Tensor& users, std::span<const Batch> inputs) {
    at::Tensor best = users.new_empty({users.size(0), 0});
    at::Tensor items = best.to(at::kLong);
    std::vector<at::Tensor> log_sums;
    for (std::int64_t first = 0, block = 0; first < std::ssize(item_ids_); first += kItemsAtOnce, ++block) {
      const std::int64_t count = std::min(kItemsAtOnce, std::ssize(item_ids_) - first);
      const at::Tensor vectors = block < std::ssize(kept_blocks_) ? kept_blocks_[block] : item_vectors(first, count);
      if (block == std::ssize(kept_blocks_) && first * width_ < 4 * kMostFloats) kept_blocks_.push_back(vectors);
      const at::Tensor scores = users.mm(vectors.t());
      log_sums.push_back(scores.logsumexp(1, /*keepdim=*/true));
      for (std::int64_t row = 0; row < std::ssize(inputs) && !keeps_seen_; ++row) {
        const at::Tensor seen = inputs[row].tensors[kSeen].sub(first);
        scores[row].index_fill_(0, seen.masked_select(seen.ge(0).logical_and_(seen.lt(count))), kMinusInfinity);
      }
      const auto [own_best, own_items] = scores.topk(std::min(top_, count), 1);
      const auto [merged, places] = at::cat({best, own_best}, 1).topk(std::min(top_, first + count), 1);
      best = merged;
      items = at::cat({items, own_items.add(first)}, 1).gather(1, places);
    }
    return {best.sub(at::cat(log_sums, 1).logsumexp(1, /*keepdim=*/true)), items};
  }

  [[nodiscard]] std::vector<std::int64_t> seen_by(std::int64_t user) const {
    return {seen_.entries.begin() + seen_.starts[user], seen_.entries.begin() + seen_.starts[user + 1]};
  }

  [[nodiscard]] bool shows(std::int64_t user, std::span<const std::int64_t> seen) const {
    return user != kUnknownId && !(hides_users_ && seen.empty());
  }

  // Without time order, training sampled histories from all of a user's items, so prediction averages over them all.
  [[nodiscard]] std::span<const std::int64_t> history_of(std::span<const std::int64_t> seen) const {
    return in_time_order_ ? seen.last(std::min(seen.size(), static_cast<std::size_t>(history_))) : seen;
  }

  [[nodiscard]] Batch read_user(const std::string& id) const {
    const auto found = numbers_.find(without_point_zero(trimmed(id)));
    if (found == numbers_.end()) {
      throw InputError{text("the run has no such user; its ids are like ", in_quotes(user_ids_.front()),
                            ". For a new user, give their items with --history")};
    }
    return batch_of(found->second, seen_by(found->second), 0);
  }

  [[nodiscard]] Batch read_history(const std::string& list) const {
    TableRow row;
    row.split(list, ",");
    std::vector<std::int64_t> seen;
    for (const std::string_view id : row.cells()) {
      const auto found = numbers_.find(without_point_zero(id));
      if (found != numbers_.end()) seen.push_back(found->second);
    }
    if (seen.empty()) {
      throw InputError{text("the run has none of these items; give ids like ", in_quotes(item_ids_.front()),
                            ", with commas between them")};
    }
    return batch_of(kUnknownId, seen, static_cast<std::int64_t>(row.filled() - seen.size()));
  }

  [[nodiscard]] Batch batch_of(std::int64_t user, std::span<const std::int64_t> seen, std::int64_t left_out) const {
    Batch batch{
        .tensors = {at::empty({1}, at::kLong).fill_(std::max<std::int64_t>(user, 0)),
                    at::empty({1, 1}).fill_(shows(user, seen) ? 1 : 0), tensor_of(history_of(seen)), tensor_of(seen)},
        .on_host = {at::empty({}, at::kLong).fill_(left_out)}};
    append_feature_bags(user_features_, {&user, 1}, batch.tensors);
    return batch;
  }

  static std::vector<std::string> warnings_for(const Batch& input) {
    if (input.tensors[kSeen].numel() == 0) return {"all rows of this user were held out, so training never saw them"};
    const auto left_out = input.on_host.front().item<std::int64_t>();
    if (left_out > 0) return {text("left out ", counted(left_out, "item"), " that the run does not have")};
    return {};
  }

  std::int64_t top_;
  bool keeps_seen_;
  bool takes_histories_;
  std::int64_t history_;
  bool in_time_order_;
  bool hides_users_;
  const std::vector<std::string>& user_ids_;
  const std::vector<std::string>& item_ids_;
  Numbering numbers_;  // Numbers the items with --history, and the users otherwise.
  Features seen_;
  Features user_features_;
  Features item_features_;
  Towers towers_;
  c10::Device device_;
  std::int64_t width_;
  std::vector<std::string> labels_;
  std::vector<at::Tensor> kept_blocks_;
};

}  // namespace

void add_two_tower(BuiltInModels& models) {
  const PredictInfo predict_info{
      .help = "An input is a user's id, and gives the best items for that user.",
      .options = {{"top", "How many items", std::int64_t{10}, 1, 1e9},
                  {"keep-seen", "Also rank the items that the user already has", false},
                  {"history", "An input is a new user's items instead, oldest first: 1,260,1196", false}}};
  models.push_back({{two_tower_info(), make_two_tower_from_files}, predict_info, predictor_of<Recommender>});
}

}  // namespace lockstep
