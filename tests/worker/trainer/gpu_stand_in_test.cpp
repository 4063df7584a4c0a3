// Counts the waits, allocations and launches that would leave a GPU idle, on a stand-in for one.
#include <ATen/ops/embedding.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "collectives/solo.h"
#include "tests/support/ranks.h"
#include "tests/worker/trainer/gpu_stand_in.h"
#include "worker/agreement/agreement.h"
#include "worker/compute/graph_replayer.h"
#include "worker/trainer/loader.h"
#include "worker/trainer/loss_scale.h"
#include "worker/trainer/trainer.h"

namespace lockstep {
namespace {

constexpr std::int64_t kRows = 24;

// Each parameter scales a sample's row, and a buffer counts the passes.
class Chain : public Task, public Dataset {
 public:
  Chain(int dense, bool with_table) {
    all.parameters.push_back({"rows", at::ones({kRows, 4}).requires_grad_(with_table), with_table});
    for (int at = 0; at < dense; ++at) all.parameters.push_back({text("scale", at), at::ones({4}).requires_grad_()});
    all.buffers.push_back({"passes", at::ones({})});
  }

  ModelTensors tensors() override { return all; }
  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return *this; }
  [[nodiscard]] const Dataset* eval_data() const override { return nullptr; }
  Tallies evaluate(const Batch& /*batch*/) override { return {}; }
  [[nodiscard]] std::int64_t size() const override { return kRows; }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<std::int64_t> ids;
    for (const Sample& sample : samples) ids.push_back(sample.index);
    return {{at::tensor(ids)}, {}};
  }

  at::Tensor forward(const Batch& batch) {
    all.buffers[0].tensor.add_(1);
    at::Tensor rows = at::embedding(all.parameters[0].tensor, batch.tensors[0], -1, false, /*sparse=*/true);
    for (const Parameter& scale : std::span{all.parameters}.subspan(1)) rows = rows.mul(scale.tensor);
    return rows;
  }

  ModelTensors all;
};

class ChainBySample : public Chain, public SampleLoss {
 public:
  using Chain::Chain;

  Loss loss(const Batch& batch) override {
    if (in_forward) in_forward();
    return {forward(batch).square().sum(), static_cast<double>(batch.tensors[0].numel())};
  }

  std::function<void()> in_forward;
};

class ChainByBatch final : public Chain, public BatchWideLoss {
 public:
  using Chain::Chain;

  [[nodiscard]] std::int64_t shared_width() const override { return 4; }
  Emitted emit(const Batch& batch) override {
    const at::Tensor rows = forward(batch);
    return {rows, rows};
  }
  Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t /*first*/) override {
    return {own.mm(all_shared.t()).sum(), static_cast<double>(own.size(0))};
  }
};

// A script whose weights stay on the device. A micro-batch with sample 0 has the weight 0, and a NaN loss.
class ChainOfAScript final : public ChainBySample, public Script, VaryingState {
 public:
  using ChainBySample::ChainBySample;

  Loss loss(const Batch& batch) override {
    const at::Tensor& ids = batch.tensors[0];
    const at::Tensor counts = ids.ne(has_empty ? 0 : -1).all().to(at::kFloat);
    weight_ = counts.mul(ids.numel());
    return {ChainBySample::loss(batch).sum.div(counts).mul(counts), 0};
  }

  [[nodiscard]] std::int64_t uncounted_bytes() const override { return 0; }
  [[nodiscard]] std::vector<std::string> unproven_buffers() const override { return {}; }
  [[nodiscard]] std::string code() const override { return ""; }
  void show_gradients_with(std::function<void()> /*show*/) override {}
  VaryingState& own_state() override { return *this; }
  std::vector<at::Tensor> inspect() override { return {}; }
  std::string switches() override { return ""; }
  at::Tensor take_weight_on_device() override { return weight_; }
  std::string take_gathered() override { return ""; }
  std::map<std::string, double> measure_gathered(const std::vector<std::string>& /*in_order*/) override { return {}; }

  bool has_empty = false;

 private:
  Snapshot snapshot() override { return {}; }
  std::vector<NamedTensor> make_room(const std::string& /*outline*/) override { return {}; }
  void adopt() override {}

  at::Tensor weight_;
};

// LibTorch's callbacks are plain functions, so their counters must be global.
thread_local int operations = 0;
thread_local int reads_by_the_host = 0;

std::unique_ptr<at::ObserverContext> count_operation(const at::RecordFunction& operation) {
  const std::string_view name = operation.name();
  ++operations;
  reads_by_the_host += name == "aten::is_nonzero" || name == "aten::item" || name == "aten::equal" ? 1 : 0;
  return nullptr;
}

struct StepCost {
  int waits = 0;
  int allocations = 0;
  int update_launches = 0;
  int update_operations = 0;  // LibTorch's.
};

class GpuStandInTest : public testing::Test {
 protected:
  template <class Kind>
  StepCost steady_step(int ranks, int dense, bool with_table) {
    StepCost cost;
    run_ranks(ranks, [&](Communicator& communicator) {
      CardCounts counts;
      CountingCompute compute{counts};
      Kind model{dense, with_table};
      Trainer trainer{settings, model, compute, log};
      trainer.join(std::make_unique<CountingCommunicator>(communicator, counts));
      for (int step = 0; step < 3; ++step) trainer.step(never);

      int before_update = 0;
      trainer.replica().clock.listen([&](const char* phase) {
        if (std::string_view{phase} == "update") before_update = operations;
      });
      counts.waits = counts.allocations = counts.update_launches = reads_by_the_host = 0;
      const at::CallbackHandle counting = at::addThreadLocalCallback(at::RecordFunctionCallback{count_operation});
      EXPECT_FALSE(trainer.step(never).skipped);
      at::removeCallback(counting);
      EXPECT_EQ(compute.calls_without_the_card, 0);
      if (communicator.rank() > 0) return;
      cost = {counts.waits + reads_by_the_host, counts.allocations, counts.update_launches, operations - before_update};
    });
    return cost;
  }

  Settings settings{
      .steps = 10, .batch = kRows, .micro_batch = 4, .loader_threads = 2, .ema = 0.9, .clip_norm = 1, .balance = false};
  Trainer::StopWanted never = [] { return false; };
  SilentLog log;
  CardCounts counts_alone;
  CountingCompute alone{counts_alone};
};

TEST_F(GpuStandInTest, ADenseStepWaitsOnceAndAllocatesNothing) {
  for (const bool exact : {false, true}) {
    settings.exact = exact;
    for (const int ranks : {1, 3}) {
      for (const StepCost cost :
           {steady_step<ChainBySample>(ranks, 3, false), steady_step<ChainByBatch>(ranks, 3, false),
            steady_step<ChainOfAScript>(ranks, 3, false)}) {
        EXPECT_EQ(std::pair(cost.waits, cost.allocations), std::pair(1, 0)) << ranks << " ranks, exact: " << exact;
      }
    }
  }
}

TEST_F(GpuStandInTest, TablesAddAWaitForEachRoundOfCounts) {
  for (const bool exact : {false, true}) {
    settings.exact = exact;
    for (const auto& [scheme, waits] :
         {std::pair{SparseScheme::kAllGather, 2}, {SparseScheme::kHashedOwners, 3}, {SparseScheme::kDense, 2}}) {
      settings.sparse_scheme = scheme;
      for (const StepCost cost : {steady_step<ChainBySample>(3, 3, true), steady_step<ChainByBatch>(3, 3, true)}) {
        EXPECT_EQ(std::pair(cost.waits, cost.allocations), std::pair(waits, 0)) << "exact: " << exact;
      }
    }
  }
}

TEST_F(GpuStandInTest, TheUpdatesLaunchCountDoesNotGrowWithTheNumberOfParameters) {
  const StepCost few = steady_step<ChainBySample>(1, 10, false);
  const StepCost many = steady_step<ChainBySample>(1, 300, false);
  EXPECT_EQ(std::pair(few.update_launches, many.update_launches), std::pair(1, 1));
  EXPECT_EQ(few.update_operations, many.update_operations);
  EXPECT_GT(few.update_operations, 0);  // For the buffer.
}

TEST_F(GpuStandInTest, AMicroBatchFoundToBeWeightlessAfterItsBackwardAddsNothing) {
  const auto change = [&](bool has_empty) {
    ChainOfAScript model{1, false};
    model.has_empty = has_empty;
    Trainer trainer{settings, model, alone, log};
    trainer.join(make_solo_communicator(make_cpu_device()));
    EXPECT_DOUBLE_EQ(trainer.step(never).loss, 4);
    return model.all.parameters[1].tensor.sub(1).sum().item<double>();
  };
  settings.optimizer = Optimizer::kSgd;
  settings.clip_norm = 0;
  EXPECT_NEAR(change(true), change(false), 1e-6);  // All samples are alike.
  EXPECT_LT(change(true), -1e-3);
}

TEST_F(GpuStandInTest, WeightsThatForwardGivesNewMemoryStillTrain) {
  const auto trained = [&](bool moves) {
    ChainBySample model{1, false};
    const at::Tensor weights = model.all.parameters[1].tensor;
    model.in_forward = [&] {
      const c10::NoGradGuard as_an_rnn_flattens_them;
      if (moves) weights.set_(weights.clone());
    };
    Trainer trainer{settings, model, alone, log};
    trainer.join(make_solo_communicator(make_cpu_device()));
    for (int step = 0; step < 3; ++step) trainer.step(never);
    return weights.sum().item<float>();
  };
  EXPECT_EQ(trained(true), trained(false));
  EXPECT_LT(trained(true), 4);
}

TEST_F(GpuStandInTest, ARankWhoseCardFailsNamesItsSamplesAndCastsNoVote) {
  settings.batch = 4;
  ChainBySample model{1, false};
  Trainer trainer{settings, model, alone, log};
  trainer.join(make_solo_communicator(make_cpu_device()));
  trainer.step(never);
  model.in_forward = [&] {
    alone.card.failed = true;
    throw std::runtime_error{"CUDA error"};
  };
  try {
    trainer.step(never);
    ADD_FAILURE() << "the step went through";
  } catch (const AgreedFailure&) {
    ADD_FAILURE() << "the others must see a lost worker, and save or go on";
  } catch (const std::runtime_error& error) {
    EXPECT_THAT(error.what(), testing::ContainsRegex("step 2: device-side assert.*these: (sample [0-9]+[,.] ){4}"));
  }
  EXPECT_EQ(trainer.replica().counters.step, 1);
}

TEST_F(GpuStandInTest, RnnDropoutIsReseededEachPassOnlyWithAFixedMicroBatch) {
  for (const auto& [micro_batch, reseeds] : {std::pair{0, 1}, {4, 18}}) {
    settings.micro_batch = micro_batch;
    ChainBySample model{1, false};
    Trainer trainer{settings, model, alone, log};
    trainer.join(make_solo_communicator(make_cpu_device()));
    for (int step = 0; step < 3; ++step) trainer.step(never);
    EXPECT_EQ(std::exchange(alone.rnn_reseeds, 0), reseeds);
  }
}

TEST_F(GpuStandInTest, OnACardAnRnnUnderBf16GetsALossScale) {
  ChainBySample model{1, false};
  EXPECT_FALSE(Model(model.tensors(), c10::kCPU, {}, false).is_recurrent());
  model.all.parameters[1].name = "encoder.weight_hh_l0";
  EXPECT_TRUE(Model(model.tensors(), c10::kCPU, {}, false).is_recurrent());
  EXPECT_TRUE(needs_loss_scale(Precision::kBf16, c10::kCUDA, true));
  EXPECT_FALSE(needs_loss_scale(Precision::kBf16, c10::kCUDA, false));
  EXPECT_FALSE(needs_loss_scale(Precision::kBf16, c10::kCPU, true));
}

TEST_F(GpuStandInTest, ManyLoadersFillPinnedMemoryAndPutOnlyTheNextTwoOnTheCard) {
  const ChainBySample data{1, false};
  std::vector<Loader::Request> requests(20);
  for (Loader::Request& request : requests) request = std::make_shared<MicroBatch>(MicroBatch{.samples = {{1, 1}}});
  const auto reach = [&](int pinned, int uploaded) {
    const Deadline deadline = Deadline::after(Seconds{60});
    while ((alone.pinned < pinned || alone.uploaded < uploaded) && !deadline.passed()) std::this_thread::yield();
  };
  {
    Loader loader{data, alone, 7};
    loader.expect(requests);
    reach(8, 2);
    loader.take(*requests[0]);
    reach(9, 3);
  }
  EXPECT_EQ(std::pair(alone.pinned.load(), alone.uploaded.load()), std::pair(9, 3));
  EXPECT_EQ(alone.calls_without_the_card, 0);
}

TEST_F(GpuStandInTest, APassIsRecordedAfterThreeOfItsShapeAndThenGetsEachNewInput) {
  GraphReplayer replayer{alone};
  int passes = 0;
  const GraphReplayer::Pass pass = [&](const Batch& batch) {
    return Loss{batch.tensors[0], static_cast<double>(++passes)};
  };
  for (int value = 1; value <= 6; ++value)
    EXPECT_EQ(replayer.run({{at::ones({1}).mul(value)}}, pass).sum.item<int>(), value);
  EXPECT_EQ(std::pair(passes, alone.replays), std::pair(4, 3));
  for (int time = 0; time < 6; ++time) replayer.run({{at::ones({1})}, {at::ones({1})}}, pass);
  EXPECT_EQ(alone.replays, 3) << "what stays on the host could change the kernels";
}

TEST(CardMemory, TheLimitLeavesASixteenthOfFreeMemoryUnused) {
  EXPECT_EQ(card_memory_limit(/*asked=*/0, /*held=*/100, /*free=*/1600), 1600);
  EXPECT_EQ(card_memory_limit(2000, 100, 1600), 1600);
  EXPECT_EQ(card_memory_limit(500, 100, 1600), 500);
}

}  // namespace
}  // namespace lockstep
