#include "zoo/recommender/two_tower.h"

#include "base/error.h"
#include "base/text.h"
#include "zoo/recommender/catalogue.h"
#include "zoo/recommender/predictor.h"
#include "zoo/recommender/towers.h"
#include "zoo/zoo.h"

namespace lockstep {
namespace {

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
                       settings.option<std::string>(side + "-features"), settings.max_bad_share};
  if (source.path.empty() && !source.columns.empty()) {
    throw InputError{text("--", side, "-features names columns; name their table with --", side, "-data")};
  }
  return source;
}

std::unique_ptr<Task> task_from_ratings(const Settings& settings, c10::Device device, Log& log) {
  if (settings.data.empty()) throw InputError{"two-tower needs --data: a table with a user and an item in each row"};
  // The settings are checked first, as the ratings may take a while.
  hidden_widths(settings);
  const FeatureSource users = feature_source(settings, FeatureSource::Of::kUsers);
  const FeatureSource items = feature_source(settings, FeatureSource::Of::kItems);
  if (settings.option<double>("user-dropout") > 0 && settings.option<std::int64_t>("history") == 0 &&
      users.path.empty()) {
    throw InputError{"--user-dropout would leave nothing to know a user by; add --history or --user-data"};
  }

  Ratings ratings = read_ratings(settings.data, settings.eval_data, columns_of(settings), log, settings.max_bad_share);
  if (!users.path.empty()) ratings.user_features = read_features(users, ratings.user_ids, log);
  if (!items.path.empty()) ratings.item_features = read_features(items, ratings.item_ids, log);
  return make_two_tower(std::move(ratings), settings, device);
}

}  // namespace

void add_two_tower(BuiltInModels& models) {
  models.push_back({{two_tower_info(), task_from_ratings}, recommender_info(), make_recommender});
}

}  // namespace lockstep
