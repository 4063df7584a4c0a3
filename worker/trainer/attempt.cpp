#include "worker/trainer/attempt.h"

#include <ATen/ops/ones.h>

#include "base/text.h"
#include "worker/agreement/together.h"

namespace lockstep {

Attempt::Attempt(Replica& replica, Group& group, Loader& loader, Vote& vote)
    : replica_(replica),
      group_(group),
      loader_(loader),
      vote_(vote),
      loss_gradient_(at::ones({}, at::TensorOptions{at::kFloat}.device(replica.compute.device()))) {}

void Attempt::begin(const StepWork& work, const Options& options) {
  work_ = &work;
  options_ = &options;
  local_fault_.reset();
  bad_samples_.clear();
  thawed_.clear();
  loss_parts_.clear();
  own_micro_batches_.clear();
  const std::size_t count = work.micro_batches.size();
  for (std::size_t at = 0; at < count; ++at) {
    if (work.micro_batches[at].rank == group_.rank()) own_micro_batches_.push_back(at);
  }
  vote_.open(group_.rank(), group_.size(), count, replica_.model.dense().size(),
             replica_.model.sharded_tables().size());
  Device& device = replica_.compute.kernels();
  reserve(slots_, vote_.slots_on_device() * sizeof(std::int64_t), device);
  device.zero(slots_.data(), slots_.size());

  const auto gradient = static_cast<float>(options.loss_scale / options.divisor);
  loss_gradient_.fill_(gradient);
  const double gain = replica_.accumulator->begin_attempt(count, options.divisor);
  totals_scale_ = gradient * gain;
  group_.dense->wire().begin_attempt(work.seed, gain);
  group_.clear_gradients();
}

void Attempt::for_each_own_micro_batch(const std::function<void(std::size_t)>& pass) {
  replica_.clock.enter(Phase::kForward);
  for (const std::size_t micro_batch : own_micro_batches_) {
    if (local_fault_) return;
    try {
      group_.dense->wire().begin_micro_batch(work_->seed_of(work_->micro_batches[micro_batch]));
      pass(micro_batch);
    } catch (const WorkerError&) {
      replica_.model.running_stats().restore();
      throw;
    } catch (const GroupError&) {
      replica_.watch.revert_writes();
      replica_.model.running_stats().restore();
      throw;
    } catch (const std::exception& error) {
      if (!replica_.compute.kernels().fault().empty()) throw;  // A failed GPU cannot take part in the vote.
      local_fault_ = {micro_batch, is_out_of_memory(error), problem_of(error)};
      local_fault_->problem.message = text("in step ", work_->step, ": ", local_fault_->problem.message);
      drop_input();
      try {
        replica_.watch.revert_writes();
      } catch (const InputError& refusal) {
        if (local_fault_->out_of_memory) local_fault_ = {micro_batch, false, problem_of(refusal)};
      }
      replica_.model.running_stats().restore();
      if (local_fault_->out_of_memory) replica_.compute.release_cache();
    }
  }
}

// On a failed GPU, freeing an uploaded tensor makes LibTorch abort before we can report the error, so check first.
void Attempt::drop_input() {
  if (input_.tensors.empty()) return;
  const std::string fault = replica_.compute.kernels().fault();
  if (!fault.empty()) throw std::runtime_error{fault};
  input_ = {};
}

template <class Load>
auto Attempt::noting_bad_samples(std::size_t micro_batch, const Load& load) {
  try {
    return load(work_->micro_batches[micro_batch]);
  } catch (const BadSample& first) {
    // Check this rank's later micro-batches too, so that one redo is enough.
    std::vector<Sample> untried;
    for (const std::size_t at : own_micro_batches_) {
      const std::vector<Sample>& samples = work_->micro_batches[at].samples;
      if (at >= micro_batch) untried.insert(untried.end(), samples.begin(), samples.end());
    }
    bad_samples_ = find_bad_samples(replica_.task.train_data(), untried, first);
    throw;
  }
}

void Attempt::declare_ids(RowRequest& request) {
  for_each_own_micro_batch([&](std::size_t micro_batch) {
    replica_.clock.enter(Phase::kInput);
    request.declare(noting_bad_samples(micro_batch, [this](const MicroBatch& own) { return loader_.ids_of(own); }));
  });
}

void Attempt::fail(Problem problem) {
  if (local_fault_) return;
  problem.message = text("in step ", work_->step, ": ", problem.message);
  local_fault_ = {.problem = std::move(problem)};
  vote_.raise(VoteFlag::kFailed);
}

const Batch& Attempt::input(std::size_t micro_batch) {
  replica_.clock.enter(Phase::kInput);
  drop_input();
  input_ = noting_bad_samples(micro_batch, [this](const MicroBatch& own) { return loader_.take(own); });
  replica_.clock.enter(Phase::kForward);
  seed(micro_batch);
  return input_;
}

// Reseeding cuDNN's RNN dropout is slow, and only a fixed --micro-batch promises the same masks on any number of
// workers. Without that flag it is seeded once, which gives each rank its own masks.
void Attempt::seed(std::size_t micro_batch, std::uint64_t use) {
  const bool reseeds = !std::exchange(has_seeded_, true) || replica_.settings.micro_batch > 0;
  replica_.compute.seed(derive_seed(work_->seed_of(work_->micro_batches[micro_batch]), use),
                        reseeds ? RnnDropout::kReseeded : RnnDropout::kContinued);
}

Loss Attempt::backward(std::size_t micro_batch, const Loss& loss) {
  if (!loss.sum.defined() || loss.sum.dim() != 0) {
    throw InputError{"the task's loss must be one number: sum it over the micro-batch"};
  }
  double weight = loss.weight;
  Script* const script = replica_.interfaces.script;
  weight_on_device_ = script != nullptr ? script->take_weight_on_device() : at::Tensor{};
  if (weight_on_device_.defined() && !loss.sum.requires_grad())
    weight = std::exchange(weight_on_device_, {}).item<double>();
  if (options_->zero_weight.contains(micro_batch) || (weight == 0 && !weight_on_device_.defined())) {
    weight_on_device_.reset();
    if (script != nullptr) group_.reset_grads();
    return {};
  }
  if (!loss.sum.requires_grad()) {
    throw InputError{"the task's loss depends on no parameter that requires a gradient; was it detached?"};
  }
  const bool weighs_samples =
      !weight_on_device_.defined() && weight == static_cast<double>(work_->micro_batches[micro_batch].size());
  if (options_->divisor_is_a_guess && !weighs_samples && graph_has_hooks(loss.sum))
    vote_.raise(VoteFlag::kHookSawGuess);
  backward({loss.sum}, {loss_gradient_});
  return {loss.sum.detach(), weight};
}

void Attempt::backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients) {
  if (std::exchange(next_backward_is_last_, false)) {
    claim_communicator();
    group_.dense->send_during_next_backward();
  }
  replica_.clock.enter(Phase::kBackward);
  try {
    group_.backward(outputs, their_gradients);
  } catch (const std::exception&) {
    if (SampleLoss* const task = replica_.interfaces.sample_loss) task->explain_failed_backward();
    throw;
  }
  for (const Parameter& frozen : replica_.model.frozen()) {
    if (std::exchange(frozen.tensor.mutable_grad(), {}).defined()) thawed_.insert(frozen.name);
  }
}

void Attempt::collect_running_stats(std::size_t micro_batch) {
  group_.dense->collect_running_stats(work_->micro_batches[micro_batch].size());
}

void Attempt::copy_to_slot(std::size_t slot, const at::Tensor& number) {
  const at::Tensor value = number.to(at::kDouble);
  replica_.compute.kernels().copy(slots_.as<double>() + slot, value.const_data_ptr(), sizeof(double));
}

void Attempt::record(std::size_t micro_batch, const Loss& loss) {
  if (!loss.sum.defined()) return;
  copy_to_slot(Vote::loss_slot(micro_batch), loss.sum);
  if (Script* const script = replica_.interfaces.script) {
    if (std::vector<LossPart> parts = script->take_loss_parts(); !parts.empty())
      loss_parts_[micro_batch] = std::move(parts);
  }
  if (weight_on_device_.defined()) {
    copy_to_slot(Vote::weight_slot(micro_batch), std::exchange(weight_on_device_, {}));
  } else {
    vote_.set_weight(micro_batch, loss.weight);
  }
}

void Attempt::before_final_backward(std::size_t micro_batch) {
  next_backward_is_last_ = micro_batch == own_micro_batches_.back();
}

void Attempt::claim_communicator() {
  if (!group_.rows) return;
  replica_.clock.enter(Phase::kCommunication);
  group_.claim_communicator();
}

void Attempt::end() {
  next_backward_is_last_ = false;
  claim_communicator();
  group_.dense->send_remaining();
  if (local_fault_) return;
  replica_.accumulator->report_faults(slots_.as<std::int64_t>() + vote_.faults_slot(group_.rank()));
  group_.dense->report(vote_);
  if (!loss_parts_.empty()) vote_.raise(VoteFlag::kLossParts);
  if (!thawed_.empty()) vote_.raise(VoteFlag::kThawed);
  if (replica_.watch.wrote()) vote_.raise(VoteFlag::kWroteWeights);
  if (replica_.interfaces.script != nullptr &&
      std::ranges::any_of(replica_.model.dense(), has_hooks, &Parameter::tensor)) {
    vote_.raise(VoteFlag::kParameterHooks);
  }
}

}  // namespace lockstep
