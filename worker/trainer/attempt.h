// One rank's attempt at its share of a step, with the operations that a LossStage is built from. An exception from the
// task is caught and reported in the vote, so that a failing rank still joins every collective.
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

  struct Options {
    double loss_scale = 1;
    double divisor = 1;                 // Divides the loss, so that the model's hooks see the gradient of the mean.
    bool divisor_is_a_guess = false;    // The batch's total weight is known only after the vote.
    std::set<std::size_t> zero_weight;  // Micro-batches that an earlier attempt found to have weight 0.
  };

  void begin(const StepWork& work, const Options& options);

  // The reduced gradients are this many times the gradient of the summed loss.
  [[nodiscard]] double totals_scale() const { return totals_scale_; }

  [[nodiscard]] const StepWork& work() const { return *work_; }
  [[nodiscard]] const std::vector<std::size_t>& own_micro_batches() const { return own_micro_batches_; }
  [[nodiscard]] const std::optional<LocalFault>& local_fault() const { return local_fault_; }
  [[nodiscard]] const std::vector<BadSample>& bad_samples() const { return bad_samples_; }  // If they caused the fault.

  // Calls `pass` with each one's index in work(). Stops at the first fault, and does nothing after an earlier one.
  void for_each_own_micro_batch(const std::function<void(std::size_t)>& pass);

  void declare_ids(RowRequest& request);  // Of all own micro-batches, which it loads.
  void fail(Problem problem);             // Outside any pass, and after end().

  // Loads the micro-batch and seeds the generator for it. The result is valid until the next call.
  const Batch& input(std::size_t micro_batch);
  void seed(std::size_t micro_batch, std::uint64_t use = 0);
  [[nodiscard]] Autocast autocast() const { return {replica_.compute.device().type(), replica_.settings.precision}; }

  // Checks the task's loss and runs backward, unless its weight is 0. Returns the loss to pass to record().
  Loss backward(std::size_t micro_batch, const Loss& loss);
  void backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);
  void before_final_backward(std::size_t micro_batch);  // Call before the micro-batch's last backward pass.
  void collect_running_stats(std::size_t micro_batch);
  void record(std::size_t micro_batch, const Loss& loss);

  void end();  // Writes this rank's results into the vote, without waiting for the device.
  [[nodiscard]] const std::int64_t* slots_on_device() const { return slots_.as<std::int64_t>(); }
  [[nodiscard]] const std::set<std::string>& thawed() const { return thawed_; }
  [[nodiscard]] const LossParts& loss_parts() const { return loss_parts_; }
  void drop_input();

 private:
  template <class Load>
  auto noting_bad_samples(std::size_t micro_batch, const Load& load);
  void claim_communicator();
  void copy_to_slot(std::size_t slot, const at::Tensor& number);

  Replica& replica_;
  Group& group_;
  Loader& loader_;
  Vote& vote_;
  const StepWork* work_ = nullptr;
  std::vector<std::size_t> own_micro_batches_;
  std::optional<LocalFault> local_fault_;
  std::vector<BadSample> bad_samples_;
  const Options* options_ = nullptr;
  std::set<std::string> thawed_;
  LossParts loss_parts_;
  Batch input_;
  bool has_seeded_ = false;
  bool next_backward_is_last_ = false;
  at::Tensor loss_gradient_;  // Stays at one device address, so that a CUDA graph can read it.
  double totals_scale_ = 1;
  at::Tensor weight_on_device_;  // Of the latest loss.
  Buffer slots_;                 // The part of the vote that is filled on the device.
};

}  // namespace lockstep
