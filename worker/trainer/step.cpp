#include "worker/trainer/step.h"

#include <array>
#include <cmath>

#include "base/text.h"

namespace lockstep {
namespace {

std::unique_ptr<LossStage> make_stage(Replica& replica, Group& group, Log& log) {
  if (auto* loss = dynamic_cast<BatchWideLoss*>(&replica.task)) return make_batch_wide_stage(*loss, replica, group);
  return make_sample_stage(dynamic_cast<SampleLoss&>(replica.task), replica, group, log);
}

}  // namespace

Step::Step(Replica& replica, Group& group, Planner& planner, Log& log)
    : replica_(replica),
      group_(group),
      planner_(planner),
      log_(log),
      loader_(replica.task.train_data(), replica.compute, replica.settings.loader_threads),
      attempt_(replica, group, loader_, vote_),
      stage_(make_stage(replica, group, log)),
      fitter_(
          planner, [&replica](std::int64_t index) { return replica.task.train_data().describe(index); },
          replica.settings.exact, log),
      bad_samples_(replica.task.train_data(), replica, group, log),
      first_step_(replica.counters.step + 1),
      loss_scale_(replica.settings.precision, replica.counters),
      squares_(replica.compute.kernels().allocate(2 * sizeof(SquareSum))) {}

StepOutcome Step::run(double learning_rate, const StopWanted& stop_wanted) {
  Counters& counters = replica_.counters;
  const std::int64_t step = counters.step + 1;
  const std::int64_t loss_scale_before = counters.loss_scale_exponent;
  planner_.forget_before(step);
  replica_.model.statistics().remember();

  std::shared_ptr<const StepWork> work;
  Verdict verdict = Verdict::kRedo;
  while (verdict == Verdict::kRedo) {
    work = planner_.work(step);
    attempt(*work, stop_wanted);
    verdict = judge(*work);
  }
  counters.skipped_samples += fitter_.settle(*work) + std::exchange(uncounted_, 0);

  if (verdict == Verdict::kCommit) {
    commit(*work, learning_rate);
  } else {
    ++counters.skipped_in_a_row;
    counters.loss_scale_exponent = loss_scale_before;  // Lowering it did not help, so it was not the cause.
  }
  replica_.accumulator->end_step();
  counters.step = step;
  replica_.clock.enter(Phase::kOther);
  return {.work = work, .loss = vote_.loss() / vote_.weight(), .skipped = verdict == Verdict::kSkip};
}

void Step::read_ahead(std::int64_t step) {
  upcoming_.clear();
  std::size_t wanted = 0;
  for (std::int64_t ahead = 0; ahead <= static_cast<std::int64_t>(loader_.depth()); ++ahead) {
    std::shared_ptr<const StepWork> work;
    try {
      work = planner_.work(step + ahead);
    } catch (const InputError&) {
      break;  // Ranks look unequally far ahead. They all meet this again, together, when that step comes.
    }
    for (const MicroBatch& micro_batch : work->micro_batches) {
      if (micro_batch.rank == group_.rank()) upcoming_.emplace_back(work, &micro_batch);
    }
    if (ahead == 0) wanted = upcoming_.size() + loader_.depth();
    if (upcoming_.size() >= wanted) break;
  }
  loader_.expect(upcoming_);
}

void Step::attempt(const StepWork& work, const StopWanted& stop_wanted) {
  PhaseClock& clock = replica_.clock;
  clock.enter(Phase::kInput);
  const double worked_before = clock.working_seconds();
  read_ahead(work.step);
  clock.enter(Phase::kForward);
  attempt_.begin(work, loss_scale_.value());
  stage_->run(attempt_);
  attempt_.end();
  if (attempt_.mishap()) move_for(*attempt_.mishap(), work);

  clock.enter(Phase::kCommunication);
  vote_.set_seconds(clock.working_seconds() - worked_before);
  group_.dense.finish();
  group_.tables.reduce();
  group_.communicator->wait();
  if (stop_wanted()) vote_.raise(Motion::kStop);
  vote_.set_lap(clock.lap());
  vote_.close(group_.host);
  clock.settle(vote_.longest_lap());
  clock.enter(Phase::kUpdate);
}

void Step::move_for(const Mishap& mishap, const StepWork& work) {
  vote_.blame(mishap.micro_batch);
  if (!mishap.out_of_memory) {
    vote_.raise(attempt_.bad_samples().empty() ? Motion::kFailed : Motion::kBadSample);
    return;
  }
  const bool may_cut = planner_.rule().fixed_size == 0 && planner_.can_split(work.micro_batches[mishap.micro_batch]);
  vote_.raise(stage_->lighten(/*last_resort=*/!may_cut) ? Motion::kRedo : Motion::kOutOfMemory);
}

Step::Verdict Step::judge(const StepWork& work) {
  if (vote_.raised(Motion::kFailed)) {
    const bool mine = vote_.raised_by(group_.rank(), Motion::kFailed);
    agree_on(group_.host, mine ? std::optional{attempt_.mishap()->problem} : std::nullopt);
  }
  if (vote_.raised(Motion::kBadSample)) {
    leave_out_bad_samples(work.step);
    return Verdict::kRedo;
  }
  if (vote_.raised(Motion::kOutOfMemory)) {
    fitter_.shrink(work, vote_);
    return Verdict::kRedo;
  }
  if (vote_.raised(Motion::kRedo)) {
    log_.info(text("Memory was short in step ", work.step, ", so forward is now run again rather than kept."));
    return Verdict::kRedo;
  }
  if (vote_.raised(Motion::kLateGradient)) {
    log_.warn(
        "the model runs one backward inside another, so gradients now leave after backward rather than during it");
    group_.dense.stop_overlapping();
    return Verdict::kRedo;
  }
  if (!std::isfinite(vote_.loss() / vote_.weight())) return Verdict::kSkip;
  if (vote_.raised(Motion::kOverflow) && !vote_.raised(Motion::kNotFinite)) {
    replica_.accumulator->widen();
    return Verdict::kRedo;
  }
  if (!vote_.raised(Motion::kNotFinite) && measure_totals()) return Verdict::kCommit;
  return loss_scale_.back_off() ? Verdict::kRedo : Verdict::kSkip;
}

// A step is the same whether its bad samples were known before or found in it, so no checkpoint needs to list them.
// An epoch holds each sample once. So unless this group saw all of the last one, those who did have counted these.
void Step::leave_out_bad_samples(std::int64_t step) {
  const std::vector<std::int64_t> indices = bad_samples_.share(attempt_.bad_samples());
  planner_.exclude(indices);
  const BatchPlan& plan = planner_.plan();
  const std::int64_t epoch = plan.epoch_of(step);
  if (epoch == 1 || first_step_ <= ((epoch - 2) * plan.steps_per_epoch()) + 1) uncounted_ += std::ssize(indices);
  bad_samples_.check_limit(uncounted_);
}

// Whether the totals are finite. All ranks hold the same bits, so they agree on that without another vote.
bool Step::measure_totals() {
  Device& device = replica_.compute.kernels();
  auto* const of_gradients = squares_.as<SquareSum>();
  std::array<SquareSum, 2> squares;
  device.zero(squares_.data(), sizeof squares);

  const float* const totals = group_.dense.totals();
  statistics_totals_ = totals + group_.dense.gradient_count();
  device.dense().add_squares(of_gradients, totals, group_.dense.gradient_count());
  device.dense().add_squares(of_gradients + 1, statistics_totals_, replica_.model.statistics().count());
  update_.dense.clear();
  for (std::size_t parameter = 0; parameter < replica_.model.dense().size(); ++parameter) {
    update_.dense.push_back(vote_.touched(parameter) ? totals + group_.dense.offset_of(parameter) : nullptr);
  }

  update_.tables.clear();
  for (const Rows& rows : group_.tables.totals()) {
    const std::size_t table = update_.tables.size();
    update_.tables.push_back(group_.tables.touched(table) ? &rows : nullptr);
    if (!group_.tables.touched(table)) continue;
    device.dense().add_row_squares(of_gradients, rows, replica_.model.tables()[table].tensor.size(1));
  }

  device.copy(squares.data(), squares_.data(), sizeof squares);
  device.synchronize();
  gradient_squares_ = squares[0].value();
  return std::isfinite(gradient_squares_) && std::isfinite(squares[1].value());
}

void Step::commit(const StepWork& work, double learning_rate) {
  constexpr double kClipEpsilon = 1e-6;  // As in PyTorch's clip_grad_norm_.
  update_.gradient_scale = 1 / (vote_.weight() * loss_scale_.value());
  if (const double most = replica_.settings.clip_norm; most > 0) {
    const double norm = std::sqrt(gradient_squares_) * update_.gradient_scale;
    update_.gradient_scale *= std::min(1.0, most / (norm + kClipEpsilon));
  }
  update_.learning_rate = learning_rate;
  update_.number = ++replica_.counters.updates;
  replica_.updater->apply(update_);
  replica_.model.statistics().commit(statistics_totals_, work.samples);
  replica_.counters.skipped_in_a_row = 0;
  loss_scale_.after_good_step();
}

}  // namespace lockstep
