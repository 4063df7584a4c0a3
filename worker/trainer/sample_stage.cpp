#include "worker/trainer/loss_stage.h"

namespace lockstep {
namespace {

// Forward and backward, one micro-batch after the other.
class SampleStage final : public LossStage {
 public:
  SampleStage(SampleLoss& task, Group& group, std::unique_ptr<Replayer> replayer)
      : task_(task), group_(group), replayer_(std::move(replayer)) {}

  void run(Attempt& attempt) override {
    attempt.for_each_of_mine([&](std::size_t micro_batch) {
      const Batch batch = attempt.input(micro_batch);
      if (replayer_) {
        attempt.record(micro_batch, replayer_->run(batch, [&](const Batch& input) { return pass(attempt, input); }));
        group_.dense.touch_as_before();
      } else {
        attempt.before_final_backward(micro_batch);
        attempt.record(micro_batch, pass(attempt, batch));
      }
      attempt.collect_statistics(micro_batch);
    });
  }

  // Recordings keep their memory to themselves, so they go first.
  bool lighten(bool /*last_resort*/) override { return std::exchange(replayer_, nullptr) != nullptr; }

  bool is_finite(const Batch& batch) override { return std::isfinite(task_.loss(batch).sum.item<double>()); }

 private:
  Loss pass(const Attempt& attempt, const Batch& batch) {
    Loss loss;
    {
      const Autocast autocast = attempt.autocast();
      loss = task_.loss(batch);
    }
    check_loss(loss);
    attempt.begin_backward();
    try {
      run_backward({loss.sum}, {attempt.loss_scale()});
    } catch (const std::exception&) {
      task_.explain_failed_backward();
      throw;
    }
    return {loss.sum.detach(), loss.weight};
  }

  SampleLoss& task_;
  Group& group_;
  std::unique_ptr<Replayer> replayer_;
};

}  // namespace

std::unique_ptr<LossStage> make_sample_stage(SampleLoss& loss, Replica& replica, Group& group, Log& log) {
  std::unique_ptr<Replayer> replayer;
  if (replica.settings.cuda_graphs) {
    if (loss.replayable() && replica.model.tables().empty()) replayer = replica.compute.make_replayer();
    if (!replayer) log.warn("--cuda-graphs has no effect: it needs a GPU, and a model of fixed shapes with no tables");
  }
  return std::make_unique<SampleStage>(loss, group, std::move(replayer));
}

}  // namespace lockstep
