// Trains each built-in model over NCCL, on made-up data, and compares the result with one CPU worker's.
// The argument is a placement of processes.h.
#include <ATen/ops/cat.h>

#include <cmath>

#include "base/random.h"
#include "base/text.h"
#include "collectives/solo.h"
#include "tests/gpu/harness.h"
#include "tests/gpu/processes.h"
#include "worker/models/cifar_cnn.h"
#include "worker/models/resnet.h"
#include "worker/models/two_tower.h"
#include "worker/trainer/trainer.h"

namespace lockstep::harness {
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
  settings.optimizer = Optimizer::kSgd;  // The others magnify the rounding of tiny gradients.
  settings.lr = lr;
  settings.ema = 0.9;
  settings.clip_norm = 1;
  settings.loader_threads = 2;
  settings.balance = false;
  return settings;
}

struct Result {
  at::Tensor change;  // Of all weights, on the CPU.
  double eval_loss = 0;
};

Result train(const Settings& settings, Compute& compute, std::unique_ptr<Communicator> communicator) {
  compute.seed(3);
  const auto make_classifier = settings.model == "cifar-cnn" ? make_cifar_cnn : make_resnet;
  const std::unique_ptr<Task> task = settings.model == "two-tower"
                                         ? make_two_tower(made_up_ratings(), settings, compute.device())
                                         : make_classifier(made_up_images(), settings, compute.device());
  const auto weights = [&] {
    std::vector<at::Tensor> all;
    for (const Parameter& parameter : task->tensors().parameters)
      all.push_back(parameter.tensor.detach().cpu().flatten());
    return at::cat(all);
  };
  const at::Tensor start = weights();
  SilentLog log;
  Trainer trainer{settings, *task, compute, log};
  trainer.join(std::move(communicator));
  const auto never = [] { return false; };
  for (std::int64_t step = 0; step < settings.steps; ++step) expect(!trainer.step(never).skipped, "no step is skipped");
  trainer.check_replicas();
  return {weights().sub(start), trainer.evaluate(never).value().metrics.at("loss")};
}

void check_model(const Settings& plain, const Connect& connect, std::optional<int> gpu) {
  HostMemory memory{0};
  const Result on_cpu = train(plain, *make_cpu_compute(plain, memory), make_solo_communicator(make_cpu_device()));
  const auto check = [&](const std::string& how, double tolerance, const std::function<void(Settings&)>& change) {
    Settings settings = plain;
    change(settings);
    const auto compute = gpu ? make_cuda_compute(settings, *gpu) : make_cpu_compute(settings, memory);
    if (!compute->has_hardware_for(settings.precision)) return Result{};
    const Result result = train(settings, *compute, connect({.timeout = Seconds{120}}));
    const double error = result.change.sub(on_cpu.change).norm().item<double>() / on_cpu.change.norm().item<double>();
    expect(error < tolerance && std::abs(result.eval_loss - on_cpu.eval_loss) < tolerance * on_cpu.eval_loss,
           text(plain.model, " ", how, " learns what a CPU does (the relative error is ", error, ")"));
    return result;
  };
  const auto exact = [](Settings& settings) {
    settings.exact = true;
    settings.micro_batch = 8;
  };
  const Result first = check("with --exact", 0.01, exact);
  expect(check("with --exact again", 0.01, exact).change.equal(first.change), "--exact repeats its bits");
  check("as it is", 0.01, [](Settings& /*settings*/) {});
  check("with --cuda-graphs", 0.01, [](Settings& settings) { settings.cuda_graphs = true; });
  check("with --wire bf16", 0.1, [](Settings& settings) { settings.wire = WireFormat::kBf16; });
  check("with --tf32 and --cudnn-autotune", 0.1,
        [](Settings& settings) { settings.tf32 = settings.cudnn_autotune = true; });
  check("in bf16", 0.3, [](Settings& settings) { settings.precision = Precision::kBf16; });
  check("in fp16", 0.1, [](Settings& settings) { settings.precision = Precision::kFp16; });
}

}  // namespace
}  // namespace lockstep::harness

int main(int argc, char** argv) {
  using namespace lockstep;
  using namespace lockstep::harness;
  const std::string_view placement = argc > 1 ? argv[1] : "";
  return run_processes(placement, [&](Bootstrap& bootstrap, const Connect& connect) {
    const std::optional<int> gpu = gpu_of(placement, bootstrap.rank());
    check_model(settings_of(cifar_cnn_info(), 0.01), connect, gpu);
    Settings resnet = settings_of(resnet18_info(), 0.01);
    resnet.model_options["width"] = std::int64_t{4};
    resnet.micro_batch = 8;  // BatchNorm must see the same samples on any number of workers.
    resnet.steps = 4;
    check_model(resnet, connect, gpu);
    check_model(settings_of(two_tower_info(), 1), connect, gpu);
  });
}
