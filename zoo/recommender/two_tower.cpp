#include "zoo/recommender/two_tower.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include "base/text.h"
#include "zoo/recommender/in_batch_softmax.h"
#include "zoo/recommender/interactions.h"
#include "zoo/recommender/item_ranks.h"

namespace lockstep {
namespace {

using Field = InteractionDataset::Field;
using Part = InteractionDataset::Part;

constexpr std::int64_t kIdsInAFloat = 1 << 16;  // An id is gathered as two floats, since one would round it.

template <class T>
at::Tensor borrowed(const std::vector<T>& values) {
  // from_blob wants a mutable pointer even for a tensor that is only read.
  return at::from_blob(const_cast<T*>(values.data()), {std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
}

void add_features(const std::string& name, const Features& features, Assets& to) {
  if (features.names.empty()) return;
  to.texts[name] = features.names;
  to.tensors[name + ".starts"] = borrowed(features.starts);
  to.tensors[name + ".entries"] = borrowed(features.entries);
  to.tensors[name + ".weights"] = borrowed(features.weights);
}

FeatureBags bags_in(const Batch& batch, Field first) { return std::span{batch.tensors}.subspan(first).first<3>(); }

class TwoTower final : public Task, public BatchWideLoss, public Ranking, public AssetSource {
 public:
  TwoTower(Ratings ratings, const Settings& settings, c10::Device device)
      : data_(std::move(ratings), settings),
        train_(data_, Part::kTrain, settings),
        eval_(data_, Part::kEval, settings),
        items_(data_.ratings),
        width_(settings.option<std::int64_t>("dim")),
        masks_hits_(settings.option<bool>("mask-hits")),
        hides_users_(settings.option<double>("user-dropout") > 0),
        towers_(settings,
                {data_.ratings.user_ids.size(), data_.ratings.item_ids.size(), data_.ratings.user_features.names.size(),
                 data_.ratings.item_features.names.size()},
                {Field::kUsers, Field::kBagItems, Field::kUserFeatures, Field::kItemFeatures}, device) {}

  ModelTensors tensors() override { return towers_.tensors(); }

  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_.size() > 0 ? &eval_ : nullptr; }
  [[nodiscard]] std::int64_t skipped_samples() const override { return data_.ratings.skipped_rows; }

  void log_sampling(Log& log) const {
    if (eval_.size() == data_.held_out) return;
    log.info(text("Evaluation ranks all ", counted(std::ssize(data_.ratings.item_ids), "item"),
                  " for a seeded sample of ", counted(eval_.size(), "row"), " of the ",
                  counted(data_.held_out, "held-out row"), "; --eval-rows changes that."));
  }

  [[nodiscard]] Assets assets() const override {
    const Ratings& ratings = data_.ratings;
    Assets assets{.texts = {{"users", ratings.user_ids}, {"items", ratings.item_ids}},
                  .tensors = {{"seen.starts", borrowed(data_.user_starts)}, {"seen.entries", borrowed(data_.by_user)}}};
    if (!ratings.item_features.labels.empty()) assets.texts["item_labels"] = ratings.item_features.labels;
    add_features("user_features", ratings.user_features, assets);
    add_features("item_features", ratings.item_features, assets);
    for (const char* table : {"users", "items", "user_features", "item_features"}) {
      if (assets.texts.contains(table)) assets.rows_named_by[std::string{table} + ".weight"] = table;
    }
    return assets;
  }

  // A shared row is an item's vector, its log frequency and, with --mask-hits, the two halves of its id.
  [[nodiscard]] std::int64_t shared_width() const override { return width_ + (masks_hits_ ? 3 : 1); }

  Emitted emit(const Batch& batch) override {
    const std::vector<at::Tensor> rows = histories_and_items(batch);
    std::vector shared{towers_.items(rows[1], bags_in(batch, Field::kItemFeatures)),
                       batch.tensors[Field::kLogFrequencies]};
    if (masks_hits_) {
      const at::Tensor ids = batch.tensors[Field::kItems].unsqueeze(1);
      shared.insert(shared.end(),
                    {ids.floor_divide(kIdsInAFloat).to(at::kFloat), ids.remainder(kIdsInAFloat).to(at::kFloat)});
    }
    return {.own = users_of(batch, rows[0]), .shared = at::cat(shared, 1)};
  }

  // Popular items are in-batch negatives more often. Subtracting the log frequency corrects for that, so the scores
  // estimate a softmax over all items (Yi et al., RecSys 2019).
  Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t first) override {
    const auto count = static_cast<double>(own.size(0));
    if (!masks_hits_) return {in_batch_softmax_loss(own, all_shared, {}, first), count};
    const at::Tensor halves = all_shared.detach().narrow(1, width_ + 1, 2).to(at::kLong);
    const at::Tensor ids = halves.select(1, 0).mul(kIdsInAFloat).add_(halves.select(1, 1));
    return {in_batch_softmax_loss(own, all_shared.narrow(1, 0, width_ + 1), ids, first), count};
  }

  Tallies evaluate(const Batch& batch) override {
    return {{"popularity_recall@100", recall_at(100, batch.tensors[Field::kPopularityRanks])}};
  }

  [[nodiscard]] const Dataset& candidates() const override { return items_; }

  at::Tensor embed_candidates(const Batch& batch) override {
    return towers_.items_by_id(batch.tensors[Field::kItems], bags_in(batch, Field::kItemFeatures));
  }

  std::unique_ptr<Scores> begin_scores(const Batch& batch) override {
    return rank_among_all_items(users_of(batch, histories_and_items(batch)[0]), embed_candidates(batch),
                                batch.tensors[Field::kItems]);
  }

 private:
  // Histories and items come from one lookup. Two would give autograd two sparse gradients, which it adds slowly.
  [[nodiscard]] std::vector<at::Tensor> histories_and_items(const Batch& batch) const {
    return towers_.mean_rows(batch.tensors[Field::kBagItems], batch.tensors[Field::kBagStarts]).chunk(2);
  }

  [[nodiscard]] at::Tensor users_of(const Batch& batch, const at::Tensor& histories) const {
    return towers_.users(batch.tensors[Field::kUsers], hides_users_ ? batch.tensors[Field::kUserMask] : at::Tensor{},
                         histories, bags_in(batch, Field::kUserFeatures));
  }

  SplitRatings data_;
  InteractionDataset train_;
  InteractionDataset eval_;
  ItemDataset items_;
  std::int64_t width_;
  bool masks_hits_;
  bool hides_users_;
  Towers towers_;
};

DateOrder date_order_of(const Settings& settings) {
  const auto& order = settings.option<std::string>("date-order");
  if (order == "auto") return DateOrder::kUnknown;
  if (order == "dmy") return DateOrder::kDayFirst;
  if (order == "mdy") return DateOrder::kMonthFirst;
  if (order == "ymd") return DateOrder::kYearFirst;
  throw InputError{text("--date-order must be auto, dmy, mdy or ymd, not ", in_quotes(order))};
}

RatingsColumns columns_of(const Settings& settings) {
  RatingsColumns columns{settings.option<std::string>("user-column"), settings.option<std::string>("item-column"),
                         settings.option<std::string>("time-column"), date_order_of(settings)};
  if (split_rule_of(settings) != SplitRule::kRandom) return columns;
  if (!columns.time->empty()) throw InputError{"--time-column is of use only with --split time or --split user-time"};
  columns.time.reset();
  return columns;
}

FeatureSource feature_source(const Settings& settings, FeatureSource::Of of) {
  const std::string side = of == FeatureSource::Of::kUsers ? "user" : "item";
  FeatureSource source{of, settings.option<std::string>(side + "-data"),
                       settings.option<std::string>(side + "-features"), settings.max_bad_share, settings.encoding};
  if (source.path.empty() && !source.columns.empty()) {
    throw InputError{text("--", side, "-features names columns; name their table with --", side, "-data")};
  }
  return source;
}

}  // namespace

ModelInfo two_tower_info() {
  return {
      .name = "two-tower",
      .summary = "a recommender with user and item tables, for a table of ratings",
      .defaults = {.eval_share = 0.2,
                   .epochs = 3,
                   .batch = 1024,
                   .optimizer = Optimizer::kAdagrad,
                   .lr = 0.05,
                   .epsilon = 1e-10,
                   .warmup = 0.05},
      .options = {
          {"dim", "The length of a user's or an item's vector", std::int64_t{64}, 1, 65536},
          {"history", "Add the mean of up to this many of a user's items to their vector", std::int64_t{0}, 0, 65536},
          {"layers", "The widths of each tower's hidden layers, such as 256,128", std::string{}},
          {"user-dropout", "Hide the user's id in this share of the samples, for the sake of new users", 0.0, 0, 1},
          {"mask-hits", "Do not count other samples of the same item as negatives", false},
          {"split", "The rows held out: random, the latest (time), or each user's latest (user-time)",
           std::string{"random"}},
          {.name = "eval-rows",
           .help = "The most held-out rows to evaluate; 0 samples only as large runs need",
           .default_value = std::int64_t{0},
           .defines_the_run = false},
          {"user-data", "A table that describes the users", std::string{}},
          {"item-data", "A table that describes the items", std::string{}},
          {"user-features", "The columns of --user-data to use, such as age:number,country", std::string{}},
          {"item-features", "The columns of --item-data to use, such as genres:list,title:words", std::string{}},
          {"user-column", "The users' column, by name or position from 1", std::string{}},
          {"item-column", "The items' column, by name or position from 1", std::string{}},
          {"time-column", "The times' column, by name or position from 1", std::string{}},
          {"date-order", "How to read 01/02/24: dmy, mdy, ymd, or auto to let the other rows tell",
           std::string{"auto"}}}};
}

std::unique_ptr<Task> make_two_tower(Ratings ratings, const Settings& settings, c10::Device device) {
  return std::make_unique<TwoTower>(std::move(ratings), settings, device);
}

std::unique_ptr<Task> make_two_tower_from_files(const Settings& settings, c10::Device device, Log& log) {
  if (settings.data.empty()) throw InputError{"two-tower needs --data: a table with a user and an item in each row"};
  // Check the settings first, because reading the ratings may take long.
  hidden_widths(settings);
  const FeatureSource users = feature_source(settings, FeatureSource::Of::kUsers);
  const FeatureSource items = feature_source(settings, FeatureSource::Of::kItems);
  if (settings.option<double>("user-dropout") > 0 && settings.option<std::int64_t>("history") == 0 &&
      users.path.empty()) {
    throw InputError{"--user-dropout would leave nothing to know a user by; add --history or --user-data"};
  }

  Ratings ratings = read_ratings(settings.data, settings.eval_data, columns_of(settings), log, settings.max_bad_share,
                                 settings.encoding);
  if (!users.path.empty()) ratings.user_features = read_features(users, ratings.user_ids, log);
  if (!items.path.empty()) ratings.item_features = read_features(items, ratings.item_ids, log);
  auto task = std::make_unique<TwoTower>(std::move(ratings), settings, device);
  task->log_sampling(log);
  return task;
}

}  // namespace lockstep
