#include "worker/trainer/step.h"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include <c10/util/ScopeExit.h>

#include <cmath>
#include <iomanip>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/trainer/buffer_probe.h"
#include "worker/trainer/placement.h"

namespace lockstep {
namespace {

std::unique_ptr<LossStage> make_stage(Replica& replica, Group& group, Log& log) {
  if (auto* loss = replica.interfaces.batch_wide_loss) return make_batch_wide_stage(*loss, replica, group);
  return make_sample_stage(*replica.interfaces.sample_loss, replica, group, log);
}

double samples_in(const StepWork& work) { return static_cast<double>(std::max<std::int64_t>(work.samples, 1)); }

}  // namespace

Step::Step(Replica& replica, Group& group, Planner& planner, std::int64_t last_step, Log& log)
    : replica_(replica),
      group_(group),
      planner_(planner),
      log_(log),
      loader_(replica.task.train_data(), replica.compute, replica.settings.loader_threads,
              replica.model.sharded_tables()),
      attempt_(replica, group, loader_, vote_),
      stage_(make_stage(replica, group, log)),
      fitter_(
          planner, replica.task.train_data(), replica.settings.exact,
          [&] {
            return advise_on_sharding(replica.task.tensors(), replica.settings, group.size(),
                                      replica.updater->is_built_in()) +
                   (replica.model.sharded_tables().empty() ? "" : replica.shards->advice());
          },
          log),
      bad_samples_(replica.task.train_data(), replica, group, log),
      first_step_(replica.counters.step + 1),
      last_step_(last_step),
      totals_(replica, group) {}

StepOutcome Step::run(const UpdateScalars& rates, const StopWanted& stop_wanted) {
  Counters& counters = replica_.counters;
  const std::int64_t step = counters.step + 1;
  const std::int64_t loss_scale_before = counters.loss_scale_exponent;
  planner_.forget_before(step);
  replica_.watch.begin(WeightWatch::Mode::kTraining);
  replica_.model.require_shardable();  // A callback may have tied parameters.
  replica_.model.running_stats().snapshot();
  committed_ = divisor_checked_ = false;
  options_ = {.divisor_is_a_guess = replica_.interfaces.script != nullptr && !replica_.loss_scale.in_use()};

  Decision decision = Decision::kRedo;
  double computed_before = 0;
  double loaded_before = 0;
  while (decision == Decision::kRedo) {
    std::shared_ptr<const StepWork> work = planner_.work(step);
    if (std::exchange(work_, work) != work) options_.zero_weight.clear();
    computed_before = replica_.clock.computing_seconds();
    loaded_before = loader_.seconds_spent();
    attempt(*work_, stop_wanted);
    decision = decide(*work_);
  }
  counters.skipped_samples += fitter_.end_step(*work_) + std::exchange(uncounted_, 0);
  double cost = 0;
  for (const std::size_t mine : attempt_.own_micro_batches()) cost += work_->micro_batches[mine].cost;
  last_effort_ =
      Effort::of(cost, replica_.clock.computing_seconds() - computed_before, loader_.seconds_spent() - loaded_before,
                 static_cast<double>(replica_.settings.loader_threads));

  StepOutcome outcome{.work = work_, .loss = vote_.loss() / vote_.weight()};
  if (vote_.raised(VoteFlag::kLossParts)) outcome.loss_parts = mean_loss_parts(attempt_.loss_parts(), group_.host);
  if (decision == Decision::kCommit) decision = check_buffers_and_run_hooks(*work_);
  if (vote_.raised(VoteFlag::kWroteWeights)) replica_.watch.apply_writes(*group_.communicator, group_.host);
  if (decision == Decision::kCommit) {
    commit(*work_, rates);
  } else {
    if (replica_.shards) replica_.shards->commit({.scalars = {.number = counters.updates}});
    ++counters.skipped_in_a_row;
    counters.loss_scale_exponent = loss_scale_before;  // Lowering it did not help, so it was not the cause.
  }
  replica_.accumulator->end_step();
  counters.step = step;
  replica_.clock.enter(Phase::kOther);
  outcome.skipped = decision == Decision::kSkip;
  outcome.grad_norm = totals_.norm() * mean_scale();
  return outcome;
}

void Step::read_ahead(std::int64_t step) {
  upcoming_.clear();
  std::size_t wanted = 0;
  for (std::int64_t ahead = 0; ahead <= static_cast<std::int64_t>(loader_.depth()); ++ahead) {
    std::shared_ptr<const StepWork> work;
    try {
      work = planner_.work(step + ahead);
    } catch (const InputError&) {
      break;  // Ranks prefetch unequally far, so leave the error until all of them reach that step.
    }
    for (const MicroBatch& micro_batch : work->micro_batches) {
      if (micro_batch.rank == group_.rank()) upcoming_.emplace_back(work, &micro_batch);
    }
    if (ahead == 0) wanted = upcoming_.size() + loader_.depth();
    if (upcoming_.size() >= wanted || step + ahead == last_step_) break;
  }
  loader_.expect(upcoming_);
}

void Step::fetch_rows(const StepWork& work) {
  group_.rows->fetch_for_step(work, [this](RowRequest& request) { attempt_.declare_ids(request); });
  if (!group_.rows->fetches_ahead() || work.step == last_step_) return;
  std::shared_ptr<const StepWork> next;
  try {
    next = planner_.work(work.step + 1);
  } catch (const InputError&) {
    return;  // That step reports it.
  }
  group_.rows->expect(next, [this, next](RowRequest& request) {
    for (const MicroBatch& each : next->micro_batches) {
      if (each.rank == group_.rank()) request.declare(loader_.ids_of(each));
    }
  });
}

void Step::attempt(const StepWork& work, const StopWanted& stop_wanted) {
  PhaseClock& clock = replica_.clock;
  clock.enter(Phase::kInput);
  read_ahead(work.step);
  clock.enter(Phase::kForward);
  options_.loss_scale = replica_.loss_scale.value();
  if (options_.divisor_is_a_guess) options_.divisor = hooked_weight_ > 0 ? hooked_weight_ : samples_in(work);
  measured_ = false;
  if (replica_.shards) replica_.shards->forget_pending();
  attempt_.begin(work, options_);
  const auto end_thread = c10::make_scope_exit([this] {
    if (group_.rows) group_.rows->abandon_fetching_ahead();
  });
  if (group_.rows) fetch_rows(work);
  stage_->run(attempt_);
  attempt_.end();
  if (attempt_.local_fault()) report_fault(*attempt_.local_fault(), work);

  clock.enter(Phase::kCommunication);
  group_.tables->merge();
  if (group_.rows) group_.rows->merge();
  group_.dense->finish();
  group_.communicate_after_compute();
  group_.dense->wire().finish();
  group_.tables->reduce();
  if (group_.rows) {
    if (std::optional<Problem> problem = group_.rows->push(vote_)) attempt_.fail(std::move(*problem));
    clock.enter(Phase::kCommunication);
  }
  if (replica_.shards) replica_.shards->expect_commit({work.step, group_.shards->stamp()});
  if (stop_wanted()) vote_.raise(VoteFlag::kStop);
  vote_.set_effort(last_effort_);
  vote_.set_lap(clock.lap());
  vote_.cast(group_.host, attempt_.slots_on_device());
  group_.compute_after_communication();

  clock.enter(Phase::kUpdate);
  totals_.measure();
  measured_ = true;
  clock.enter(Phase::kCommunication);
  group_.communicate_after_compute();  // Makes the vote's wait, which has a timeout, cover both queues.
  vote_.await(group_.host);
  clock.settle(vote_.longest_lap());
  clock.enter(Phase::kUpdate);
  attempt_.drop_input();
  group_.charge_buffers();
  totals_.read(vote_);
}

void Step::report_fault(const LocalFault& fault, const StepWork& work) {
  vote_.blame(fault.micro_batch);
  if (!fault.out_of_memory) {
    vote_.raise(attempt_.bad_samples().empty() ? VoteFlag::kFailed : VoteFlag::kBadSample);
    return;
  }
  const bool may_cut = planner_.rule().fixed_size == 0 && planner_.can_split(work.micro_batches[fault.micro_batch]);
  vote_.raise(stage_->reduce_memory(/*last_resort=*/!may_cut) ? VoteFlag::kRetry : VoteFlag::kOutOfMemory);
}

Step::Decision Step::decide(const StepWork& work) {
  if (handle_flags(work) || handle_loss_weights(work)) return Decision::kRedo;
  if (!std::isfinite(vote_.loss() / vote_.weight())) return Decision::kSkip;
  if (vote_.has_fault(kFixedPointOverflow) && !vote_.has_fault(kFixedPointNotFinite)) {
    replica_.accumulator->widen();
    return Decision::kRedo;
  }
  if (!vote_.has_fault(kFixedPointNotFinite) && totals_.finite()) return Decision::kCommit;
  return replica_.loss_scale.back_off() ? Decision::kRedo : Decision::kSkip;
}

// Acts on the flags that ranks raised in the vote. Returns whether the step must be redone.
bool Step::handle_flags(const StepWork& work) {
  if (vote_.raised(VoteFlag::kFailed)) {
    const bool mine = vote_.raised_by(group_.rank(), VoteFlag::kFailed);
    agree_on(group_.host, mine ? std::optional{attempt_.local_fault()->problem} : std::nullopt);
  }
  if (vote_.raised(VoteFlag::kBadSample)) {
    leave_out_bad_samples(work.step);
  } else if (vote_.raised(VoteFlag::kOutOfMemory)) {
    fitter_.shrink(work, vote_);
  } else if (vote_.raised(VoteFlag::kRetry)) {
    log_.info(text("Memory was short in step ", work.step, ", so forward is now run again rather than kept."));
  } else if (vote_.raised(VoteFlag::kThawed)) {
    replica_.thaw_together(group_.host, attempt_.thawed());
    group_.allocate_gradients();
    log_.info(text("From step ", work.step, ", ", counted(std::ssize(replica_.model.thawed()), "tensor"),
                   " that began frozen will be trained."));
  } else if (vote_.raised(VoteFlag::kLateGradient)) {
    log_.warn(
        "the model runs one backward inside another, so gradients now leave after backward rather than during it");
    group_.dense->stop_overlapping();
  } else if (vote_.raised(VoteFlag::kWroteWeights) && replica_.model.shards_dense()) {
    throw AgreedFailure{
        kExitBadInput,
        text("in step ", work.step, ", forward changed a weight, which --shard optimizer could not undo if ",
             "a worker were lost. Change it in a callback, or do not shard the optimizer.")};
  } else {
    return false;
  }
  return true;
}

// Checks the losses' weights, which may be unknown during backward. Returns whether the step must be redone.
bool Step::handle_loss_weights(const StepWork& work) {
  const std::size_t known = options_.zero_weight.size();
  const bool spoiled = !totals_.finite() || vote_.has_fault(kFixedPointNotFinite);
  for (std::size_t at = 0; at < work.micro_batches.size(); ++at) {
    if (!(vote_.weight_of(at) >= 0)) {
      throw AgreedFailure{kExitBadInput, text("in step ", work.step, ": the task's loss has the weight ",
                                              vote_.weight_of(at), "; give the number of samples or tokens in it")};
    }
    if (vote_.weight_of(at) == 0 && (vote_.loss_of(at) != 0 || spoiled)) options_.zero_weight.insert(at);
  }
  if (options_.zero_weight.size() > known) return true;
  if (!options_.divisor_is_a_guess || std::exchange(divisor_checked_, true)) return false;

  hooked_weight_ = vote_.raised(VoteFlag::kHookSawGuess) && std::isfinite(vote_.weight()) ? vote_.weight() : 0;
  if (options_.divisor == (hooked_weight_ > 0 ? hooked_weight_ : samples_in(work))) return false;
  if (!std::exchange(warned_of_hooks_, true)) {
    log_.warn(
        "a hook in the model must see the gradient of the batch's mean loss, so a step is run twice whenever the total "
        "weight of its Sum differs from the last step's");
  }
  return true;
}

// A step is the same whether its bad samples were known before or found in it, so no checkpoint needs to list them.
// Each epoch holds every sample, so new finds are counted only in the first epoch or if this group ran all of the
// previous one. Otherwise an earlier group may have counted them.
void Step::leave_out_bad_samples(std::int64_t step) {
  const std::vector<std::int64_t> indices = bad_samples_.share(attempt_.bad_samples());
  planner_.exclude(indices);
  const BatchPlan& plan = planner_.plan();
  const std::int64_t epoch = plan.epoch_of(step);
  if (epoch == 1 || first_step_ <= ((epoch - 2) * plan.steps_per_epoch()) + 1) uncounted_ += std::ssize(indices);
  bad_samples_.check_limit(uncounted_);
}

// Runs between a successful attempt and its update. Only a script needs it.
Step::Decision Step::check_buffers_and_run_hooks(const StepWork& work) {
  if (replica_.interfaces.script == nullptr) return Decision::kCommit;
  if (work.micro_batches.size() > 1 && totals_.unproven_buffers_changed() && !std::exchange(buffers_probed_, true)) {
    together(group_.host, [&] {
      const FirstValuesOnly any_rows{replica_.model};
      if (group_.rank() == 0) require_averageable_buffers(replica_, work, log_);
    });
    group_.reset_grads();
  }
  if (!vote_.raised(VoteFlag::kParameterHooks)) return Decision::kCommit;
  replica_.compute.seed(work.seed);  // A hook that adds noise must add the same on every rank.
  together(group_.host, [&] {
    try {
      totals_.run_hooks(mean_scale(), vote_);
    } catch (const std::exception&) {
      replica_.interfaces.sample_loss->explain_failed_backward();
      throw;
    }
  });
  require_alike(group_.host, text("what their hooks leave of the gradient in step ", work.step),
                text("a norm of ", std::setprecision(17), totals_.norm() * mean_scale()),
                "Register a parameter's hooks before training or in a callback, on every rank.");
  return totals_.finite() ? Decision::kCommit : Decision::kSkip;
}

void Step::commit(const StepWork& work, const UpdateScalars& rates) {
  constexpr double kClipEpsilon = 1e-6;  // As in PyTorch's clip_grad_norm_.
  Update& update = totals_.update();
  update.gradient_scale = mean_scale();
  if (const double most = replica_.settings.clip_norm; most > 0) {
    update.gradient_scale *= std::min(1.0, most / ((totals_.norm() * update.gradient_scale) + kClipEpsilon));
  }
  update.learning_rate = rates.learning_rate;
  update.schedule_share = rates.schedule_share;
  update.number = ++replica_.counters.updates;
  replica_.updater->apply(update);
  if (replica_.shards) commit_shards(update);
  replica_.model.running_stats().commit(totals_.running_stats(), work.samples);
  group_.dense->wire().commit();
  replica_.counters.skipped_in_a_row = 0;
  replica_.loss_scale.after_good_step();
  committed_ = true;
}

void Step::commit_shards(const Update& update) {
  std::vector<bool> touched;
  for (std::size_t at = 0; at < replica_.shards->dense_parameters().size(); ++at)
    touched.push_back(update.dense[at] != nullptr);
  for (std::size_t at = 0; at < replica_.model.sharded_tables().size(); ++at)
    touched.push_back(vote_.touched(update.dense.size() + at));
  point_shards_at_totals();
  replica_.shards->commit(replica_.shards->count_update(update, touched));
  replica_.step_is_open = !replica_.shards->dense_parameters().empty();
}

void Step::point_shards_at_totals() {
  if (DenseShards* const dense = replica_.shards->dense())
    dense->point_at([this](std::size_t at) { return totals_.update().all_dense.data() + group_.dense->offset_of(at); });
}

// No rank gets past the vote before all have cast theirs, so if any has made the step, this rank's sums are complete.
void Step::keep_gradients_of_shards() {
  if (!replica_.shards->pending() || replica_.shards->dense() == nullptr) return;
  if (!measured_) totals_.measure();
  point_shards_at_totals();
  try {
    replica_.compute.release_cache();
    replica_.shards->dense()->copy_gradients();
  } catch (const std::bad_alloc&) {
    replica_.shards->forget_pending();  // If the step was made, these shards are lost, but their other copies are not.
  }
}

void Step::show_gradients() {
  if (!committed_) return;
  for (const auto& [parameter, values, ids] : scaled_gradients(replica_.model, totals_.update())) {
    at::Tensor used = values.to(parameter.scalar_type());
    if (ids.defined()) {
      used =
          at::_sparse_coo_tensor_unsafe(ids.unsqueeze(0), used, parameter.sizes(), used.options().layout(at::kSparse));
    }
    at::Tensor& shown = parameter.mutable_grad();
    shown = shown.defined() ? shown.add(used) : used;  // The callback may have gone backward itself.
  }
}

std::string Step::describe_own_samples() const {
  constexpr std::size_t kMostNamed = 256;
  std::vector<std::string> names;
  std::size_t all = 0;
  for (const MicroBatch& micro_batch : work_ ? work_->micro_batches : std::vector<MicroBatch>{}) {
    if (micro_batch.rank != group_.rank()) continue;
    for (const Sample& sample : micro_batch.samples) {
      if (++all <= kMostNamed) names.push_back(replica_.task.train_data().describe(sample.index));
    }
  }
  return joined(names) + (all > kMostNamed ? text(" and ", all - kMostNamed, " more") : "");
}

}  // namespace lockstep
