// One rank's try at its share of a step: the moves that a loss stage is made of. Whatever a task throws is caught and
// kept for the vote, so that a rank in trouble still joins every collective.
#pragma once

#include "worker/plan/planner.h"
#include "worker/trainer/agreement.h"
#include "worker/trainer/bad_samples.h"
#include "worker/trainer/group.h"
#include "worker/trainer/loader.h"
#include "worker/trainer/replica.h"

namespace lockstep {

struct Mishap {
  std::size_t micro_batch = 0;
  bool out_of_memory = false;
  Problem problem;
};

class Attempt {
 public:
  Attempt(Replica& replica, Group& group, Loader& loader, Vote& vote);

  void begin(const StepWork& work, double loss_scale);

  [[nodiscard]] const StepWork& work() const { return *work_; }
  [[nodiscard]] const std::vector<std::size_t>& mine() const { return mine_; }  // Indices of micro-batches.
  [[nodiscard]] const std::optional<Mishap>& mishap() const { return mishap_; }
  [[nodiscard]] const std::vector<BadSample>& bad_samples() const { return bad_samples_; }  // If they are the mishap.
  [[nodiscard]] const at::Tensor& loss_scale() const { return loss_scale_; }  // On the device, at a fixed address.

  // Does `pass(micro_batch)` for each of this rank's micro-batches, unless or until one goes wrong.
  void for_each_of_mine(const std::function<void(std::size_t)>& pass);

  // The micro-batch's input. Also seeds the generator for it.
  Batch input(std::size_t micro_batch);
  void seed(std::size_t micro_batch, std::uint64_t use = 0);
  [[nodiscard]] Autocast autocast() const { return {replica_.compute.device().type(), replica_.settings.precision}; }

  void begin_backward() const { replica_.clock.enter(Phase::kBackward); }
  void collect_statistics(std::size_t micro_batch);
  void record(std::size_t micro_batch, const Loss& loss);
  void before_final_backward(std::size_t micro_batch);  // No gradient of the micro-batch comes after that one.

  // Puts the losses into the vote. On a GPU, this is where the host catches up with the device.
  void end();

 private:
  Batch load(std::size_t micro_batch);

  Replica& replica_;
  Group& group_;
  Loader& loader_;
  Vote& vote_;
  const StepWork* work_ = nullptr;
  std::vector<std::size_t> mine_;
  std::optional<Mishap> mishap_;
  std::vector<BadSample> bad_samples_;
  at::Tensor loss_scale_;
  Buffer losses_on_device_;
  std::vector<double> losses_;
};

// Throws unless the task's loss is one number that has a gradient.
void check_loss(const Loss& loss);

}  // namespace lockstep
