// One rank's try at its share of a step: the moves that a loss stage is made of. Whatever a task throws is caught and
// kept for the vote, so that a rank in trouble still joins every collective.
#pragma once

#include "worker/agreement/agreement.h"
#include "worker/plan/planner.h"
#include "worker/trainer/bad_samples.h"
#include "worker/trainer/group.h"
#include "worker/trainer/loader.h"
#include "worker/trainer/replica.h"

namespace lockstep {

struct LocalFault {
  std::size_t micro_batch = 0;
  bool out_of_memory = false;
  Problem problem;
};

class Attempt {
 public:
  Attempt(Replica& replica, Group& group, Loader& loader, Vote& vote);

  struct Terms {
    double loss_scale = 1;
    double divisor = 1;                // Of the loss, so that hooks in the model see the gradient of the batch's mean.
    bool divisor_is_a_guess = false;   // It is right if each sample has the weight 1.
    std::set<std::size_t> weightless;  // Micro-batches that an earlier attempt found to have the weight 0.
  };

  void begin(const StepWork& work, const Terms& terms);

  [[nodiscard]] double unit() const { return unit_; }  // The totals are this times the summed loss's gradient.

  [[nodiscard]] const StepWork& work() const { return *work_; }
  [[nodiscard]] const std::vector<std::size_t>& mine() const { return mine_; }  // Indices of micro-batches.
  [[nodiscard]] const std::optional<LocalFault>& mishap() const { return mishap_; }
  [[nodiscard]] const std::vector<BadSample>& bad_samples() const { return bad_samples_; }  // If they are the mishap.

  // Does `pass(micro_batch)` for each of this rank's micro-batches, unless or until one goes wrong.
  void for_each_of_mine(const std::function<void(std::size_t)>& pass);

  // The micro-batch's input, until the next call. Also seeds the generator for it.
  const Batch& input(std::size_t micro_batch);
  void seed(std::size_t micro_batch, std::uint64_t use = 0);
  [[nodiscard]] Autocast autocast() const { return {replica_.compute.device().type(), replica_.settings.precision}; }

  // Checks a loss that the task has just returned, and goes backward unless it has no weight. Returns what to record().
  Loss backward(std::size_t micro_batch, const Loss& loss);
  void begin_backward() const { replica_.clock.enter(Phase::kBackward); }
  void before_final_backward(std::size_t micro_batch);  // No gradient of the micro-batch comes after that one.
  void collect_statistics(std::size_t micro_batch);
  void record(std::size_t micro_batch, const Loss& loss);

  void end();  // Puts what this rank found into the vote. The host does not wait.
  [[nodiscard]] const std::int64_t* slots_on_device() const { return slots_.as<std::int64_t>(); }
  [[nodiscard]] const std::set<std::string>& thawed() const { return thawed_; }
  void drop_input();

 private:
  Batch load(std::size_t micro_batch);
  void put(std::size_t slot, const at::Tensor& number);

  Replica& replica_;
  Group& group_;
  Loader& loader_;
  Vote& vote_;
  const StepWork* work_ = nullptr;
  std::vector<std::size_t> mine_;
  std::optional<LocalFault> mishap_;
  std::vector<BadSample> bad_samples_;
  const Terms* terms_ = nullptr;
  std::set<std::string> thawed_;
  Batch input_;
  bool has_seeded_ = false;
  at::Tensor loss_gradient_;  // On the device, at a fixed address.
  double unit_ = 1;
  at::Tensor weight_on_device_;  // Of the latest loss.
  Buffer slots_;
};

}  // namespace lockstep
