#include "worker/trainer/trainer.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "collectives/solo.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

constexpr std::int64_t kSamples = 12;

at::Tensor wave(std::int64_t rows, std::int64_t columns, double pace) {
  return at::arange(rows * columns, at::kFloat).mul(pace).sin().view({rows, columns});
}

// Sample i is row i of a table, followed by two layers. One batch holds them all.
class Toy final : public Task, public SampleLoss, public Dataset {
 public:
  ModelTensors tensors() override { return {{{"table", table, true}, {"first", first}, {"last", last}}, {}}; }
  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return *this; }
  [[nodiscard]] const Dataset* eval_data() const override { return nullptr; }
  Tallies evaluate(const Batch& /*batch*/) override { return {}; }
  [[nodiscard]] std::int64_t size() const override { return kSamples; }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<std::int64_t> ids;
    for (const Sample& sample : samples) ids.push_back(sample.index);
    return {{at::tensor(ids)}, {}};
  }

  Loss loss(const Batch& batch) override {
    const at::Tensor& ids = batch.tensors[0];
    const at::Tensor hidden = at::embedding(table, ids, -1, false, sparse).mm(first).tanh();
    computed_in = hidden.scalar_type();
    if (midway) hidden.register_hook([this](const at::Tensor& /*gradient*/) { midway(); });
    return {hidden.mm(last).to(at::kFloat).sub(target).square().sum(), static_cast<double>(ids.numel())};
  }

  at::Tensor table = wave(kSamples, 5, 1.3).requires_grad_();
  at::Tensor first = wave(5, 7, 0.7).requires_grad_();
  at::Tensor last = wave(7, 3, 2.1).requires_grad_();
  bool sparse = true;
  double target = 1;
  at::ScalarType computed_in = at::kFloat;
  std::function<void()> midway;  // Runs in backward, between the last layer and the first.
};

class TrainerTest : public testing::Test {
 protected:
  std::vector<double> train(Toy& toy,
                            std::unique_ptr<Communicator> communicator = make_solo_communicator(make_cpu_device())) {
    const std::unique_ptr<Compute> compute = make_cpu_compute(settings, memory);
    Trainer trainer{settings, toy, *compute, log};
    trainer.join(std::move(communicator));
    std::vector<double> losses(settings.steps);
    for (double& loss : losses) loss = trainer.step([] { return false; }).loss;
    if (trainer.communicator().rank() == 0) counters = trainer.replica().counters;
    return losses;
  }

  template <class Theirs, class Options>
  void expect_to_follow(const Options& options) {
    Toy ours;
    Toy theirs;
    theirs.sparse = false;
    const std::vector<double> losses = train(ours);
    Theirs optimizer{std::vector{theirs.table, theirs.first, theirs.last}, options};
    for (const double expected : losses) {
      optimizer.zero_grad();
      const at::Tensor loss = theirs.loss({{at::arange(kSamples)}, {}}).sum / kSamples;
      EXPECT_NEAR(loss.item<double>(), expected, 1e-4 * expected);
      loss.backward();
      optimizer.step();
    }
    EXPECT_LT(losses.back(), losses.front() / 2);
    EXPECT_TRUE(ours.table.allclose(theirs.table, 1e-4, 1e-5));
    EXPECT_TRUE(ours.first.allclose(theirs.first, 1e-4, 1e-5));
    EXPECT_TRUE(ours.last.allclose(theirs.last, 1e-4, 1e-5));
  }

  Settings settings{
      .steps = 20, .batch = kSamples, .lr = 0.05, .weight_decay = 0.1, .schedule = ScheduleShape::kConstant};
  HostMemory memory{0};
  SilentLog log;
  Counters counters;
};

TEST_F(TrainerTest, SgdAgreesWithLibTorch) {
  settings.optimizer = Optimizer::kSgd;
  for (const double momentum : {0.0, 0.8}) {
    settings.momentum = momentum;
    expect_to_follow<torch::optim::SGD>(torch::optim::SGDOptions{0.05}.momentum(momentum).weight_decay(0.1));
  }
}

TEST_F(TrainerTest, AdamWAgreesWithLibTorch) {
  expect_to_follow<torch::optim::AdamW>(torch::optim::AdamWOptions{0.05}.weight_decay(0.1));
}

TEST_F(TrainerTest, AdagradAgreesWithLibTorch) {
  settings.optimizer = Optimizer::kAdagrad;
  settings.lr = 0.2;
  expect_to_follow<torch::optim::Adagrad>(torch::optim::AdagradOptions{0.2}.weight_decay(0.1).eps(settings.epsilon));
}

// A real worker checks for hardware support first. Here the CPU emulates the types that it lacks.
TEST_F(TrainerTest, MixedPrecisionFollowsFullPrecision) {
  Toy full;
  const std::vector<double> expected = train(full);
  for (const auto& [precision, type] : {std::pair{Precision::kBf16, at::kBFloat16}, {Precision::kFp16, at::kHalf}}) {
    settings.precision = precision;
    Toy mixed;
    const std::vector<double> losses = train(mixed);
    EXPECT_EQ(mixed.computed_in, type);
    for (std::size_t step = 0; step < losses.size(); ++step)
      EXPECT_NEAR(losses[step], expected[step], 0.02 * expected[0]);
  }
}

TEST_F(TrainerTest, AnOverflowInFp16LowersTheScaleAndLosesNoStep) {
  settings.precision = Precision::kFp16;
  Toy toy;
  toy.target = 2000;
  const std::vector<double> losses = train(toy);
  EXPECT_EQ(counters.updates, settings.steps);
  EXPECT_LE(counters.loss_scale_exponent, 2);
  EXPECT_LT(losses.back(), losses.front());
}

// Otherwise each step would fault its activations in anew. By default glibc unmaps a block of this size when it is
// freed.
TEST_F(TrainerTest, AFreedTensorsMemoryStaysWithTheProcess) {
  constexpr std::size_t kBytes = 128 << 20;
  const auto stays_mapped = [](c10::DataPtr block) {
    std::byte* page = static_cast<std::byte*>(block.get()) + (kBytes / 2);
    page -= reinterpret_cast<std::uintptr_t>(page) % ::getpagesize();
    block.clear();
    return ::msync(page, 1, MS_ASYNC) == 0;
  };
  void* const top_of_heap = std::malloc(kBytes);  // An aligned tensor may not end at the top of the heap.
  EXPECT_TRUE(stays_mapped({top_of_heap, top_of_heap, &std::free, at::kCPU}));
  EXPECT_TRUE(stays_mapped(c10::GetCPUAllocator()->allocate(kBytes)));
}

// Passes everything on, and notes the memory of each all-reduce of floats.
class RecordingCommunicator final : public Communicator {
 public:
  RecordingCommunicator(Communicator& inner, std::atomic<void*>& reduced) : inner_(inner), reduced_(reduced) {}

  [[nodiscard]] int rank() const override { return inner_.rank(); }
  [[nodiscard]] int size() const override { return inner_.size(); }
  Device& device() override { return inner_.device(); }
  [[nodiscard]] std::string transport() const override { return inner_.transport(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return inner_.algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return inner_.bytes_sent(); }
  Buffer allocate(std::size_t bytes) override { return inner_.allocate(bytes); }
  void broadcast(std::span<std::byte> bytes, int root) override { inner_.broadcast(bytes, root); }
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    inner_.exchange(sends, receives);
  }
  void wait() override { inner_.wait(); }
  void all_reduce(void* data, std::size_t count, DType type) override {
    inner_.all_reduce(data, count, type);
    if (type == DType::kFloat32) reduced_ = data;
  }

 private:
  Communicator& inner_;
  std::atomic<void*>& reduced_;
};

TEST_F(TrainerTest, TheLastLayersGradientIsReducedInPlaceDuringBackward) {
  settings.steps = 1;
  settings.bucket_size = 4;
  std::atomic<int> overlapped{0};
  run_ranks(2, [&](Communicator& communicator) {
    Toy toy;
    std::atomic<void*> reduced{nullptr};
    toy.midway = [&] {
      const Deadline deadline = Deadline::after(Seconds{30});
      while (reduced != toy.last.grad().data_ptr() && !deadline.passed()) std::this_thread::yield();
      if (!deadline.passed()) ++overlapped;
    };
    train(toy, std::make_unique<RecordingCommunicator>(communicator, reduced));
  });
  EXPECT_EQ(overlapped, 2);
}

}  // namespace
}  // namespace lockstep
