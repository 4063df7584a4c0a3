#include "worker/trainer/attempt.h"

#include <ATen/ops/ones.h>

#include "base/text.h"
#include "worker/trainer/together.h"

namespace lockstep {

Attempt::Attempt(Replica& replica, Group& group, Loader& loader, Vote& vote)
    : replica_(replica),
      group_(group),
      loader_(loader),
      vote_(vote),
      loss_scale_(at::ones({}, at::TensorOptions{at::kFloat}.device(replica.compute.device()))) {}

void Attempt::begin(const StepWork& work, double loss_scale) {
  work_ = &work;
  mishap_.reset();
  bad_samples_.clear();
  mine_.clear();
  const std::size_t count = work.micro_batches.size();
  for (std::size_t at = 0; at < count; ++at) {
    if (work.micro_batches[at].rank == group_.rank()) mine_.push_back(at);
  }
  loss_scale_.fill_(loss_scale);
  losses_.resize(count);
  reserve(losses_on_device_, count * sizeof(double), replica_.compute.kernels());

  vote_.open(group_.rank(), group_.size(), count, replica_.model.dense().size());
  replica_.accumulator->begin_attempt(count);
  group_.dense.clear();
  group_.tables.clear();
}

void Attempt::for_each_of_mine(const std::function<void(std::size_t)>& pass) {
  replica_.clock.enter(Phase::kForward);
  for (const std::size_t micro_batch : mine_) {
    if (mishap_) return;
    try {
      pass(micro_batch);
    } catch (const std::exception& error) {
      mishap_ = {micro_batch, is_out_of_memory(error), problem_of(error)};
      mishap_->problem.message = text("in step ", work_->step, ": ", mishap_->problem.message);
      replica_.model.statistics().restore();
      if (mishap_->out_of_memory) replica_.compute.release_cache();
    }
  }
}

Batch Attempt::input(std::size_t micro_batch) {
  replica_.clock.enter(Phase::kInput);
  Batch batch = load(micro_batch);
  replica_.clock.enter(Phase::kForward);
  seed(micro_batch);
  return batch;
}

Batch Attempt::load(std::size_t micro_batch) {
  try {
    return loader_.take(work_->micro_batches[micro_batch]);
  } catch (const BadSample& first) {
    // Looks through the later micro-batches too, so that one redo is enough.
    std::vector<Sample> untried;
    for (const std::size_t at : mine_) {
      const std::vector<Sample>& samples = work_->micro_batches[at].samples;
      if (at >= micro_batch) untried.insert(untried.end(), samples.begin(), samples.end());
    }
    bad_samples_ = bad_among(replica_.task.train_data(), untried, first);
    throw;
  }
}

void Attempt::seed(std::size_t micro_batch, std::uint64_t use) {
  replica_.compute.seed(derive_seed(work_->seed_of(work_->micro_batches[micro_batch]), use));
}

void Attempt::collect_statistics(std::size_t micro_batch) {
  group_.dense.collect_statistics(work_->micro_batches[micro_batch].size());
}

void Attempt::record(std::size_t micro_batch, const Loss& loss) {
  const at::Tensor sum = loss.sum.detach().to(at::kDouble);
  replica_.compute.kernels().copy(losses_on_device_.as<double>() + micro_batch, sum.const_data_ptr(), sizeof(double));
  vote_.set_weight(micro_batch, loss.weight);
}

void Attempt::before_final_backward(std::size_t micro_batch) {
  if (micro_batch == mine_.back()) group_.dense.send_during_next_backward();
}

void Attempt::end() {
  group_.dense.send_the_rest();
  Device& device = replica_.compute.kernels();
  device.copy(losses_.data(), losses_on_device_.data(), losses_.size() * sizeof(double));
  device.synchronize();
  if (mishap_) return;
  for (const std::size_t micro_batch : mine_) vote_.set_loss(micro_batch, losses_[micro_batch]);
  replica_.accumulator->report_faults(vote_);
  group_.dense.report(vote_);
}

void check_loss(const Loss& loss) {
  if (!loss.sum.defined() || loss.sum.dim() != 0) {
    throw InputError{"the task's loss must be one number: sum it over the micro-batch"};
  }
  if (!loss.sum.requires_grad()) {
    throw InputError{"the task's loss depends on no parameter that requires a gradient; was it detached?"};
  }
  if (!(loss.weight >= 0)) {
    throw InputError{
        text("the task's loss has the weight ", loss.weight, "; give the number of samples or tokens in it")};
  }
}

}  // namespace lockstep
