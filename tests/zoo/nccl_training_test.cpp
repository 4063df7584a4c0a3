// Trains built-in models on two threads over our NCCL communicator and NCCL's stand-in, and compares with one worker.
#include <ATen/ops/cat.h>
#include <gtest/gtest.h>

#include "base/random.h"
#include "collectives/nccl/nccl_communicator.h"
#include "collectives/solo.h"
#include "tests/support/ranks.h"
#include "worker/trainer/trainer.h"
#include "zoo/recommender/two_tower.h"
#include "zoo/vision/cifar_cnn.h"
#include "zoo/vision/resnet.h"

namespace lockstep {
namespace {

ImageSets made_up_images() {
  constexpr std::int64_t kCount = 600;
  ImageSets sets{.train = {.height = 16, .width = 16, .channels = 3}, .classes = 4};
  Random random{1};
  for (std::int64_t image = 0; image < kCount; ++image) {
    const std::int64_t label = random.below(sets.classes);
    sets.train.labels.push_back(static_cast<std::int32_t>(label));
    for (int at = 0; at < 16 * 16 * 3; ++at)
      sets.train.pixels.push_back(static_cast<std::uint8_t>(random.below(160) + (30 * label)));
  }
  return sets;
}

Ratings made_up_ratings() {
  Ratings ratings{.user_ids = std::vector<std::string>(200), .item_ids = std::vector<std::string>(5000)};
  Random random{2};
  for (int row = 0; row < 3000; ++row) {
    const auto user = static_cast<std::int32_t>(random.below(200));
    ratings.train.push_back({user, static_cast<std::int32_t>((user % 10 * 500) + random.below(1 + random.below(500)))});
  }
  return ratings;
}

Settings settings_of(const ModelInfo& model, double lr) {
  Settings settings = model.defaults;
  settings.model = model.name;
  for (const ModelOption& option : model.options) settings.model_options[option.name] = option.default_value;
  settings.model_options["history"] = std::int64_t{4};
  settings.model_options["mask-hits"] = true;
  settings.steps = 8;
  settings.batch = 64;
  settings.optimizer = Optimizer::kSgd;  // The other optimizers magnify the rounding of tiny gradients.
  settings.lr = lr;
  settings.ema = 0.9;
  settings.clip_norm = 1;
  settings.loader_threads = 2;
  settings.balance = false;
  return settings;
}

struct Result {
  at::Tensor change;  // Of all weights.
  double eval_loss = 0;
};

std::vector<Result> train(const Settings& settings, int ranks) {
  HostMemory memory{0};
  std::vector<std::unique_ptr<Compute>> computes;
  std::vector<std::unique_ptr<Task>> tasks;
  const auto make_classifier = settings.model == "cifar-cnn" ? make_cifar_cnn : make_resnet;
  for (int rank = 0; rank < ranks; ++rank) {  // Build the tasks serially, as threads share LibTorch's generator.
    computes.emplace_back(make_cpu_compute(settings, memory))->seed(3);
    tasks.push_back(settings.model == "two-tower" ? make_two_tower(made_up_ratings(), settings, c10::kCPU)
                                                  : make_classifier(made_up_images(), settings, c10::kCPU));
  }
  std::vector<Result> results(ranks);
  run_bootstrapped(ranks, [&](Bootstrap& bootstrap) {
    const int rank = bootstrap.rank();
    SilentLog log;
    Trainer trainer{settings, *tasks[rank], *computes[rank], log};
    const auto weights = [&] {
      std::vector<at::Tensor> all;
      for (const auto& [name, tensor] : trainer.replica().model.state_dict()) {
        if (tensor.requires_grad()) all.push_back(tensor.detach().flatten());
      }
      return at::cat(all);
    };
    const at::Tensor start = weights();
    trainer.join(ranks == 1 ? make_solo_communicator(make_cpu_device())
                            : connect_nccl(bootstrap, make_cpu_device(), {.timeout = Seconds{120}}));
    const auto never = [] { return false; };
    for (std::int64_t step = 0; step < settings.steps; ++step) EXPECT_FALSE(trainer.step(never).skipped);
    trainer.check_replicas();
    results[rank] = {weights().sub(start), trainer.evaluate(never).value().metrics.at("loss")};
  });
  return results;
}

void expect_what_one_worker_learns(Settings settings) {
  const Result alone = train(settings, 1).front();
  const auto on_two = [&](const char* how, double tolerance) {
    const std::vector<Result> results = train(settings, 2);
    for (const Result& result : results) {
      EXPECT_LT(result.change.sub(alone.change).norm().div(alone.change.norm()).item<double>(), tolerance) << how;
      EXPECT_NEAR(result.eval_loss, alone.eval_loss, tolerance * alone.eval_loss) << how;
    }
    return results.front().change;
  };
  on_two("as it is", 0.01);
  settings.wire = WireFormat::kBf16;
  on_two("with --wire bf16", 0.1);
  settings.wire = WireFormat::kInt16;
  on_two("with --wire int16", 0.1);
  settings.wire = WireFormat::kFp32;
  settings.exact = true;
  settings.micro_batch = 8;
  EXPECT_TRUE(on_two("with --exact", 0.01).equal(train(settings, 1).front().change));
}

TEST(TrainingOverNccl, CifarCnn) { expect_what_one_worker_learns(settings_of(cifar_cnn_info(), 0.01)); }
TEST(TrainingOverNccl, TwoTower) { expect_what_one_worker_learns(settings_of(two_tower_info(), 1)); }

TEST(TrainingOverNccl, ShardsChangeNoBit) {
  Settings settings = settings_of(two_tower_info(), 1);
  settings.model_options["layers"] = std::string{"8"};
  settings.exact = true;
  settings.micro_batch = 8;
  const double expected = train(settings, 1).front().eval_loss;
  settings.shard = Sharding::kAll;
  for (settings.copies = 1; settings.copies <= 2; ++settings.copies)
    EXPECT_EQ(train(settings, 3).back().eval_loss, expected);
}

TEST(TrainingOverNccl, ResNet) {
  Settings settings = settings_of(resnet18_info(), 0.01);
  settings.model_options["width"] = std::int64_t{4};
  settings.micro_batch = 8;  // BatchNorm must see the same samples on any number of workers.
  settings.steps = 4;
  expect_what_one_worker_learns(settings);
}

}  // namespace
}  // namespace lockstep
