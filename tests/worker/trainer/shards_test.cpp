#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <gtest/gtest.h>

#include <numeric>
#include <unordered_map>

#include "tests/support/ranks.h"
#include "tests/worker/trainer/gpu_stand_in.h"
#include "worker/trainer/group.h"
#include "worker/trainer/trainer.h"

namespace lockstep {
namespace {

TEST(IdIndex, AgreesWithAMapThroughInsertsAndRemovals) {
  Random random{3};
  IdIndex index;
  std::unordered_map<std::int64_t, std::int64_t> expected;
  for (int turn = 0; turn < 200'000; ++turn) {
    const auto id = static_cast<std::int64_t>(static_cast<std::uint64_t>(random.below(5000)) * kGoldenGamma);
    const auto known = expected.find(id);
    ASSERT_EQ(index.find(id), known != expected.end() ? known->second : IdIndex::kAbsent);
    if (known == expected.end()) {
      index.reserve(index.size() + 1);
      ASSERT_EQ(index.insert(id), expected.size());
      expected.emplace(id, expected.size());
    } else if (turn % 3 == 0) {
      expected[index.ids().back()] = known->second;
      index.remove(known->second);
      expected.erase(id);
    }
  }
  std::vector<std::int64_t> numbers(index.size());
  index.find_all(index.ids(), numbers.data());
  for (std::size_t at = 0; at < numbers.size(); ++at) ASSERT_EQ(numbers[at], at);
}

// Each sample has a row that only it uses, and one that all do.
class TwoLookups final : public Task, public SampleLoss, public Dataset {
 public:
  ModelTensors tensors() override { return {.parameters = {{"scale", scale_}}, .tables = {&table_}}; }
  void set_training(bool /*training*/) override {}
  [[nodiscard]] const Dataset& train_data() const override { return *this; }
  [[nodiscard]] const Dataset* eval_data() const override { return this; }
  [[nodiscard]] std::int64_t size() const override { return 600; }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<std::int64_t> ids;
    for (const Sample& sample : samples) ids.insert(ids.end(), {sample.index, -1});
    return {{at::tensor(ids)}};
  }

  Loss loss(const Batch& batch) override {
    return {table_(batch.tensors[0]).mul(scale_).sub(1).square().sum(), static_cast<double>(batch.tensors[0].numel())};
  }
  Tallies evaluate(const Batch& batch) override { return {{"loss", {loss(batch).sum.item<double>(), 1}}}; }

 private:
  at::Tensor scale_ = at::ones({64}).requires_grad_();
  Table table_{{.name = "rows", .width = 64, .ids = [](const Batch& batch) { return batch.tensors; }}};
};

double eval_loss_on_stand_in_cards(int ranks, std::int64_t copies) {
  const Settings settings{.steps = 12,
                          .batch = 120,
                          .micro_batch = 20,
                          .exact = true,
                          .loader_threads = 1,
                          .lr = 0.1,
                          .ema = 0.9,
                          .clip_norm = 1,
                          .balance = false,
                          .shard = Sharding::kAll,
                          .copies = copies};
  double result = 0;
  run_ranks(ranks, [&](Communicator& communicator) {
    CardCounts counts;
    CountingCompute compute{counts};
    TwoLookups task;
    SilentLog log;
    Trainer trainer{settings, task, compute, log};
    trainer.join(std::make_unique<CountingCommunicator>(communicator, counts));
    const auto never = [] { return false; };
    for (int step = 0; step < settings.steps; ++step) EXPECT_FALSE(trainer.step(never).skipped);
    trainer.check_replicas();
    const double eval_loss = trainer.evaluate(never).value().metrics.at("loss");
    if (communicator.rank() == 0) result = eval_loss;
  });
  return result;
}

TEST(Shards, GoThroughACardsMemoryAndAStepAheadWithTheSameBits) {
  const double alone = eval_loss_on_stand_in_cards(1, 1);
  EXPECT_EQ(eval_loss_on_stand_in_cards(3, 1), alone);
  EXPECT_EQ(eval_loss_on_stand_in_cards(3, 2), alone);
}

TEST(ParcelExchange, TakesUnevenParcelsThroughACardInParts) {
  run_ranks(3, [&](Communicator& inner) {
    CardCounts counts;
    CountingCommunicator communicator{inner, counts};
    const auto words = [](int from, int to) { return static_cast<std::size_t>((from + (2 * to)) % 3) * 1'500'001; };
    const std::unique_ptr<Device> host = make_cpu_device();
    Parcels out{*host};
    Parcels in{*host};
    const int me = inner.rank();
    out.lay_out(3, 1, [&](int to, std::size_t /*part*/) { return words(me, to) * sizeof(int); });
    in.lay_out(3, 1, [&](int from, std::size_t /*part*/) { return words(from, me) * sizeof(int); });
    for (int to = 0; to < 3; ++to) std::iota(out.at<int>(to, 0), out.at<int>(to, 0) + words(me, to), (3 * me) + to);
    ParcelExchange{communicator}(out, in);
    for (int from = 0; from < 3; ++from) {
      for (std::size_t at = 0; at < words(from, me); ++at) ASSERT_EQ(in.at<int>(from, 0)[at], (3 * from) + me + at);
    }
  });
}

TEST(RowExchange, SendsEachRowOnceAndHoldsBackOnlyThoseThatMayChange) {
  constexpr std::int64_t kWidth = 1024;
  const Settings settings{.copies = 1};
  run_ranks(2, [&](Communicator& communicator) {
    CardCounts counts;
    CountingCompute compute{counts};
    Table table{{.name = "rows", .width = kWidth}};
    const std::array tables{&table};
    ShardedState state{settings, compute, {tables}};
    HostValues host{communicator};
    SilentLog log;
    ShardGroup group{state, communicator, host, {0, 0}, log};
    RowExchange exchange{state, group, communicator};
    const auto ask_for = [&](RowRequest& request, std::int64_t first) {
      request.declare(std::array{at::arange(first, first + 1000, at::kLong)});
      ASSERT_TRUE(exchange.ask(request, RowExchange::Use::kTraining));
    };
    const auto rows_sent_by = [&](const auto& call) {
      const std::uint64_t before = communicator.bytes_sent();
      call();
      std::array rows{static_cast<std::int64_t>((communicator.bytes_sent() - before) / (kWidth * sizeof(float)))};
      host.sum(rows);
      return rows[0];
    };
    RowRequest running{1};
    RowRequest next{1};
    ask_for(running, 0);
    ask_for(next, 900);
    EXPECT_EQ(rows_sent_by([&] { exchange.deliver_unaffected(next, running); }), 900);
    EXPECT_EQ(rows_sent_by([&] { exchange.deliver(next); }), 100);
    const at::Tensor expected = table.first_values().rows(at::arange(900, 1900, at::kLong), kWidth);
    EXPECT_TRUE(borrowed(next.tables[0].rows->data(), expected.sizes(), at::kFloat).equal(expected));
  });
}

}  // namespace
}  // namespace lockstep
