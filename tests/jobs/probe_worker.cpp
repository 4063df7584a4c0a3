// A worker with a tiny model over made-up data, whose options give it each trait that has broken other trainers.
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/dropout.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include <thread>

#include "base/random.h"
#include "tests/jobs/faults.h"
#include "worker/job/worker.h"
#include "worker/task/bad_sample.h"
#include "worker/task/module_tensors.h"
#include "worker/task/table.h"
#include "worker/trainer/run_observer.h"

// Stands in for the C library's, to make the disk slow.
extern "C" int fsync(int __fd) {  // NOLINT(bugprone-reserved-identifier): the name in its declaration.
  if (lockstep::probe::has_fault("slow-disk")) std::this_thread::sleep_for(std::chrono::milliseconds{800});
  lockstep::probe::count_down_to("kill-at-sync");
  return static_cast<int>(syscall(SYS_fsync, __fd));
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the names in its declaration.
extern "C" ssize_t sendmsg(int __fd, const msghdr* __message, int __flags) {
  lockstep::probe::count_down_to("kill-at-message");
  return syscall(SYS_sendmsg, __fd, __message, __flags);
}

namespace lockstep::probe {
namespace {

constexpr std::int64_t kFeatures = 8;
constexpr std::int64_t kHidden = 16;
constexpr std::int64_t kLongFrames = 8;

enum Field : std::uint8_t { kInputs, kTargets, kTokens, kIds, kIndices };

class MadeUpData final : public Dataset {
 public:
  MadeUpData(const Settings& settings, bool for_eval) : settings_(settings), for_eval_(for_eval) {}

  [[nodiscard]] std::int64_t size() const override { return number(for_eval_ ? "eval-samples" : "samples"); }
  [[nodiscard]] double cost(std::int64_t index) const override {
    if (index == number("costless-sample")) return 0;
    return !for_eval_ && !settings_.option<bool>("hide-costs") && index == number("long-sample") ? kLongFrames : 1;
  }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    return has_fault(for_eval_ ? "other-eval-data" : "other-data") ? 1 : 0;
  }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<float> inputs;
    std::vector<float> targets;
    std::vector<float> tokens;
    std::vector<std::int64_t> ids;
    std::vector<std::int64_t> indices;
    for (const auto& [index, seed] : samples) {
      if (!for_eval_ && index == number("unreadable-sample"))
        throw std::runtime_error{"cannot read " + describe(index)};
      if (number("bad-every") > 0 && (index + 1) % number("bad-every") == 0) throw BadSample{index, "it is \"torn\""};
      Random own{derive_seed(index, for_eval_)};
      Random augmentation{seed};
      double sum = 0;
      for (std::int64_t feature = 0; feature < kFeatures; ++feature) {
        const double value = (2 * own.unit()) - 1;
        sum += value;
        inputs.push_back(static_cast<float>(value + (for_eval_ ? 0 : 0.01 * augmentation.unit())));
      }
      const std::int64_t spoiled = number("nan-sample");
      if (!for_eval_ && (index == spoiled || spoiled == size())) inputs.back() = std::nanf("");
      // With "misleading-eval", the more the model learns, the worse it does on a third of the evaluation set.
      const bool reversed = for_eval_ && settings_.option<bool>("misleading-eval") && 3 * index >= 2 * size();
      targets.push_back(static_cast<float>((reversed ? -sum : sum) * settings_.option<double>("target-scale")));
      tokens.push_back(settings_.option<bool>("uneven-tokens") && index % 7 == 0 ? 1000 : 10);
      for (std::int64_t id = 0; id < number("ids"); ++id)
        ids.push_back(own.below(std::max<std::int64_t>(1, number("id-range"))));
      indices.push_back(index);
    }
    const auto rows = std::ssize(samples);
    if (has_fault("slow-input")) sleep_for_each_of(rows);
    return {.tensors = {at::tensor(inputs).view({rows, -1}), at::tensor(targets), at::tensor(tokens),
                        at::tensor(ids).view({rows, -1}), at::tensor(indices)}};
  }

 private:
  [[nodiscard]] std::int64_t number(const char* name) const { return settings_.option<std::int64_t>(name); }

  const Settings& settings_;
  bool for_eval_;
};

class Probe : public Task, public torch::nn::Module {
 public:
  explicit Probe(const Settings& settings) : settings_(settings), train_(settings, false), eval_(settings, true) {
    first_ = register_module("first", torch::nn::Linear{kFeatures, kHidden});
    if (flag("batch-norm")) norm_ = register_module("norm", torch::nn::BatchNorm1d{kHidden});
    if (number("table-rows") > 0) {
      table_ = register_module(
          "table",
          torch::nn::Embedding{torch::nn::EmbeddingOptions{number("table-rows"), number("table-width")}.sparse(true)});
      mix_ = register_module("mix", torch::nn::Linear{number("table-width"), kHidden});
    }
    if (flag("raw-ids")) {
      const auto ids = [](const Batch& batch) { return std::vector{raw_ids(batch)}; };
      raw_.emplace(Table::Options{.name = "raw", .width = number("table-width"), .ids = ids});
      mix_raw_ = register_module("mix_raw", torch::nn::Linear{number("table-width"), kHidden});
    }
    for (std::int64_t at = 0; at < number("extra-tensors"); ++at)
      extra_.push_back(register_parameter("extra" + std::to_string(at), at::rand({256, 1024})));
    if (flag("rare-head")) {
      rare_ = register_module("rare", torch::nn::Linear{kHidden, 1});
      register_module("unused", torch::nn::Linear{kHidden, 1});
    }
    last_ = register_module("last", torch::nn::Linear{kHidden, 1});
    if (flag("mask")) register_buffer("mask", at::full({2}, -std::numeric_limits<float>::infinity()));
    if (flag("frozen")) first_->weight.requires_grad_(false);
    if (const std::string folder = variable("PROBE_TRACE"); !folder.empty())
      trace_.open(folder + "/" + own_rank(), std::ios::app);
  }

  ModelTensors tensors() override {
    ModelTensors all = tensors_of(*this);
    for (Parameter& parameter : all.parameters) parameter.table = parameter.table && !flag("undeclared-table");
    if (raw_) all.tables.push_back(&*raw_);
    return all;
  }
  void set_training(bool training) override { train(training); }
  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return &eval_; }
  [[nodiscard]] std::int64_t least_micro_batch() const override { return flag("batch-norm") ? 2 : 1; }

  Tallies evaluate(const Batch& batch) override {
    if (has_fault("sigusr1-in-eval", ++evaluations_)) kill(getpid(), SIGUSR1);
    if (has_fault("throw-in-eval")) throw std::runtime_error{"the probe was told to throw"};
    const Loss loss = regress(batch, hidden(batch));
    return {{"loss", {loss.sum.item<double>(), loss.weight}},
            {"mean_index",
             {batch.tensors[kIndices].sum().item<double>(), static_cast<double>(batch.tensors[kIndices].numel())}}};
  }

 protected:
  [[nodiscard]] bool flag(const char* name) const { return settings_.option<bool>(name); }
  [[nodiscard]] std::int64_t number(const char* name) const { return settings_.option<std::int64_t>(name); }

  at::Tensor hidden(const Batch& batch) {
    if (is_training()) begin_pass(batch);
    at::Tensor hidden = first_(batch.tensors[kInputs]);
    if (norm_) hidden = norm_(hidden);
    hidden = at::dropout(hidden.tanh(), settings_.option<double>("dropout"), is_training());
    if (table_) {
      at::Tensor looked_up = table_(batch.tensors[kIds]).mean(1);
      if (flag("tied")) looked_up = looked_up.mm(table_->weight.t()).softmax(1).mm(table_->weight);
      hidden = hidden + mix_(looked_up);
    }
    if (raw_) hidden = hidden + mix_raw_((*raw_)(raw_ids(batch) + (has_fault("undeclared-id") ? 1 : 0)).mean(1));
    for (const at::Tensor& each : extra_) hidden = hidden + each.mean();
    if (is_training()) take_memory(hidden, batch);
    return hidden;
  }

  Loss regress(const Batch& batch, const at::Tensor& hidden) {
    at::Tensor output = last_(hidden).squeeze(1);
    if (const at::Tensor is_rare = batch.tensors[kIndices].remainder(29).eq(0); rare_ && is_rare.any().item<bool>()) {
      output = output + (rare_(hidden).squeeze(1) * is_rare);
    }
    if (flag("nested-backward") && is_training()) {
      hidden.register_hook([this](const at::Tensor& /*gradient*/) {
        const at::AutoGradMode with_gradients{true};
        last_->weight.square().sum().backward();
      });
    }
    const at::Tensor& tokens = batch.tensors[kTokens];
    return {((output - batch.tensors[kTargets]).square() * tokens).sum(), tokens.sum().item<double>()};
  }

 private:
  static at::Tensor raw_ids(const Batch& batch) {
    return batch.tensors[kIds] * static_cast<std::int64_t>(kGoldenGamma);
  }

  void begin_pass(const Batch& batch) {
    const at::Tensor& indices = batch.tensors[kIndices];
    inject_process_faults(++passes_);
    if (has_fault("corrupt", passes_)) last_->weight.data()[0][3] += 1;
    if (has_fault("slow") || variable("PROBE_FAULT") == "slow-spell") sleep_for_each_of(indices.numel());
    if (has_fault("slow-spell") && passes_ < std::stoll(variable("PROBE_AT"))) sleep_for_each_of(11 * indices.numel());
    for (std::int64_t at = 0; trace_.is_open() && at < indices.numel(); ++at)
      trace_ << indices[at].item<std::int64_t>() << '\n' << std::flush;
  }

  // Takes memory in proportion to the padded micro-batch. The graph holds it, or backward takes it for a moment.
  void take_memory(const at::Tensor& hidden, const Batch& batch) const {
    const at::Tensor& indices = batch.tensors[kIndices];
    const std::int64_t frames =
        indices.numel() * (indices.eq(number("long-sample")).any().item<bool>() ? kLongFrames : 1);
    hidden.register_hook([held = at::empty({frames * number("forward-bytes")}, at::kByte),
                          bytes = frames * number("backward-bytes")](const at::Tensor& /*gradient*/) {
      static_cast<void>(at::empty({bytes}, at::kByte));
    });
  }

  const Settings& settings_;
  MadeUpData train_;
  MadeUpData eval_;
  torch::nn::Linear first_{nullptr}, mix_{nullptr}, mix_raw_{nullptr}, rare_{nullptr}, last_{nullptr};
  torch::nn::BatchNorm1d norm_{nullptr};
  torch::nn::Embedding table_{nullptr};
  std::optional<Table> raw_;
  std::vector<at::Tensor> extra_;
  std::ofstream trace_;
  std::int64_t passes_ = 0;
  std::int64_t evaluations_ = 0;
};

class Regression : public Probe, public SampleLoss {
 public:
  using Probe::Probe;

  Loss loss(const Batch& batch) override { return regress(batch, hidden(batch)); }
};

// A callback shrinks the weights after each step, so one that is skipped or repeated changes the result.
class Shrunk final : public Regression, public RunObserver {
 public:
  using Regression::Regression;

  void at_start(int /*rank*/) override {}
  [[nodiscard]] bool watches_progress() const override { return true; }
  bool after_evaluation(std::int64_t /*step*/, const Evaluation& /*evaluation*/) override { return false; }
  void at_end(const Summary& /*summary*/, bool /*asked_to_stop*/) override {}

  bool after_step(StepRecord& record) override {
    for (const at::Tensor& each : parameters()) each.detach().mul_(1 - (0.01 / (1 + record.loss)));
    return false;
  }
};

// Each sample's one half must pick out its other half from the whole batch, at a learned temperature.
class Matching final : public Probe, public BatchWideLoss {
 public:
  explicit Matching(const Settings& settings)
      : Probe(settings), sharpness_(register_parameter("sharpness", at::ones({1}))) {}

  [[nodiscard]] std::int64_t shared_width() const override { return kHidden / 2; }

  Emitted emit(const Batch& batch) override {
    const std::vector<at::Tensor> halves = hidden(batch).chunk(2, 1);
    return {halves[0], halves[1]};
  }

  Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t first) override {
    const at::Tensor targets = at::arange(first, first + own.size(0), at::kLong);
    return {at::cross_entropy_loss(own.mm(all_shared.t()) * sharpness_, targets, {}, at::Reduction::Sum),
            static_cast<double>(own.size(0))};
  }

 private:
  at::Tensor sharpness_;
};

ModelInfo info(const std::string& name) {
  ModelInfo model{.name = name, .defaults = {.batch = 16, .lr = 0.01}};
  for (const auto& [option, value] : std::map<std::string, std::int64_t>{{"samples", 100},
                                                                         {"eval-samples", 0},
                                                                         {"table-rows", 0},
                                                                         {"table-width", 4},
                                                                         {"ids", 3},
                                                                         {"id-range", 50},
                                                                         {"long-sample", -1},
                                                                         {"nan-sample", -1},
                                                                         {"costless-sample", -1},
                                                                         {"unreadable-sample", -1},
                                                                         {"bad-every", 0},
                                                                         {"extra-tensors", 0},
                                                                         {"forward-bytes", 0},
                                                                         {"backward-bytes", 0}}) {
    model.options.push_back({.name = option, .default_value = value, .least = -1});
  }
  for (const char* option : {"batch-norm", "tied", "undeclared-table", "rare-head", "frozen", "uneven-tokens",
                             "misleading-eval", "hide-costs", "mask", "nested-backward", "raw-ids"}) {
    model.options.push_back({.name = option, .default_value = false});
  }
  model.options.push_back({.name = "dropout", .default_value = 0.0});
  model.options.push_back({.name = "target-scale", .default_value = 1.0});
  return model;
}

template <class Kind>
std::unique_ptr<Task> make(const Settings& settings, c10::Device /*device*/, Log& /*log*/) {
  return std::make_unique<Kind>(settings);
}

}  // namespace
}  // namespace lockstep::probe

int main(int argc, char** argv) {
  using namespace lockstep::probe;
  const std::array models{lockstep::ModelEntry{info("regression"), make<Regression>},
                          lockstep::ModelEntry{info("shrunk"), make<Shrunk>},
                          lockstep::ModelEntry{info("matching"), make<Matching>}};
  return lockstep::run_worker(argc, argv, models);
}
