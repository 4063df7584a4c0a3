#include "worker/compute/graph_replayer.h"
#include "worker/trainer/loss_stage.h"

namespace lockstep {
namespace {

// Forward and backward, one micro-batch after the other.
class SampleStage final : public LossStage {
 public:
  SampleStage(SampleLoss& task, WeightWatch& watch, Group& group, std::unique_ptr<GraphReplayer> replayer)
      : task_(task), watch_(watch), group_(group), replayer_(std::move(replayer)) {}

  void run(Attempt& attempt) override {
    group_.lend_communicator();
    attempt.for_each_own_micro_batch([&](std::size_t micro_batch) {
      const auto pass = [&](const Batch& batch) { return forward_and_backward(attempt, micro_batch, batch); };
      const Batch& batch = attempt.input(micro_batch);
      if (!replayer_) attempt.before_final_backward(micro_batch);
      const Loss loss = replayer_ ? replayer_->run(batch, pass) : pass(batch);
      if (replayer_) group_.dense->touch_as_recorded();
      attempt.record(micro_batch, loss);
      if (loss.sum.defined()) {
        watch_.after_pass();
      } else {
        watch_.revert_writes();  // A pass of weight 0 may not have run the model, so do not compare it.
      }
      attempt.collect_running_stats(micro_batch);
    });
  }

  // CUDA graphs hold private memory pools, so dropping them is the first remedy.
  bool reduce_memory(bool /*last_resort*/) override { return std::exchange(replayer_, nullptr) != nullptr; }

  bool is_finite(const Batch& batch) override { return std::isfinite(task_.loss(batch).sum.item<double>()); }

 private:
  Loss forward_and_backward(Attempt& attempt, std::size_t micro_batch, const Batch& batch) {
    Loss loss;
    {
      const Autocast autocast = attempt.autocast();
      loss = task_.loss(batch);
    }
    if (loss.sum.defined() && loss.sum.requires_grad()) watch_.after_forward();
    return attempt.backward(micro_batch, loss);
  }

  SampleLoss& task_;
  WeightWatch& watch_;
  Group& group_;
  std::unique_ptr<GraphReplayer> replayer_;
};

}  // namespace

std::unique_ptr<LossStage> make_sample_stage(SampleLoss& loss, Replica& replica, Group& group, Log& log) {
  std::unique_ptr<GraphReplayer> replayer;
  if (replica.settings.cuda_graphs) {
    if (loss.replayable() && replica.model.tables().empty() && !group.rows && replica.compute.has_graphs()) {
      replayer = std::make_unique<GraphReplayer>(replica.compute);
    }
    if (!replayer) log.warn("--cuda-graphs has no effect: it needs a GPU, and a model of fixed shapes with no tables");
  }
  return std::make_unique<SampleStage>(loss, replica.watch, group, std::move(replayer));
}

}  // namespace lockstep
