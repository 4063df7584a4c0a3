#include "worker/run/run.h"

#include <array>
#include <cmath>

#include "base/median.h"
#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/run/announcement.h"
#include "worker/run/pictures.h"
#include "worker/trainer/callback_check.h"
#include "worker/trainer/group.h"

namespace lockstep {
namespace {

constexpr std::size_t kStepsInTheMedian = 4096;

}  // namespace

Run::Run(Trainer& trainer, Context context)
    : trainer_(trainer),
      context_(context),
      replica_(trainer.replica()),
      settings_(replica_.settings),
      counters_(replica_.counters),
      signalled_([&signals = context.signals] { return signals.raised(); }),
      pause_wanted_([this] { return signalled_() || context_.member.newcomer_waits(); }),
      observer_(replica_.interfaces.observer),
      can_evaluate_(!replica_.task.evaluation_sets().empty()),
      watched_(read_watched_metric(settings_.watch)) {
  replica_.clock.listen([&member = context.member, &counters = counters_](const char* phase) {
    member.set_progress(counters.step + 1, phase);
  });
}

void Run::log_once(const std::string& message) {
  if (context_.files != nullptr) context_.console.info(message);
}

bool Run::out_of_patience() const {
  return settings_.patience > 0 && counters_.evaluations_since_best >= settings_.patience;
}

bool Run::ended_by_observer() const { return notes_.observer_finishes || counters_.ended_early_at > 0; }

bool Run::at_the_end() const { return trainer_.is_at_last_step() || out_of_patience() || ended_by_observer(); }

bool Run::evaluation_due() const {
  if (!can_evaluate_ || counters_.step == 0) return false;
  if (at_the_end()) return counters_.evaluated_at != counters_.step || !notes_.evaluation;
  const std::int64_t every = settings_.eval_every;
  return (every > 0 ? counters_.step % every == 0 : trainer_.ends_an_epoch()) &&
         counters_.evaluated_at != counters_.step;
}

bool Run::is_at_its_best() const {
  return counters_.step > 0 && counters_.evaluated_at == counters_.step && counters_.evaluations_since_best == 0 &&
         std::isfinite(counters_.best_loss);
}

std::optional<ExitStatus> Run::resume_in_group(RunFiles* files) {
  context_.files = files;
  transport_ = trainer_.communicator().transport();
  if (observer_ != nullptr) {
    std::int64_t watchers = observer_->watches_progress() ? 1 : 0;
    trainer_.host().sum(std::span{&watchers, 1});
    observer_watches_ = watchers > 0;
  }
  const std::optional<ExitStatus> status = train();
  if (!status || observer_ == nullptr) return status;
  try {
    if (status == kExitFinished && evaluation_due())
      evaluate();  // An already finished run has not been evaluated in this job.
    together(trainer_.host(), [&] { tell_observer_of_end(*status); });
  } catch (const GroupError&) {
    tell_observer_of_end(*status);  // The results are on disk, so losing a worker no longer matters.
  }
  return status;
}

void Run::lose_group() {
  context_.files = nullptr;
  progress_.reset();
  if (trainer_.last_record().step == counters_.step) notes_.last_step = trainer_.last_record();
}

void Run::conclude_alone(ExitStatus status) {
  if (observer_ != nullptr && (status == kExitFinished || status == kExitStopped)) tell_observer_of_end(status);
}

void Run::tell_observer_of_end(ExitStatus status) {
  if (std::exchange(observer_knows_the_end_, true)) return;
  const bool finished = status == kExitFinished;
  if (finished) {
    for (const auto& [weights, average] : replica_.averages()) weights.variable_data().copy_(average);
  }
  replica_.compute.kernels().synchronize();
  observer_->at_end(summary(finished ? RunStatus::kFinished : RunStatus::kStopped, ""), notes_.observer_stops);
}

// Costs one small all-reduce, unless a rank's callback failed or changed the model.
void Run::call_observer(const std::function<bool()>& call) {
  if (!observer_watches_) return;
  std::optional<Problem> problem;
  CallbackCheck check{replica_};
  std::array<std::int64_t, 3 + CallbackCheck::Votes{}.size()> votes{};
  auto& [stops, finishes, failures, changes, hashes, squares] = votes;
  try {
    check.before();
    if (call()) (observer_->stop_is_for_good() ? finishes : stops) = 1;
    std::ranges::copy(check.after(), &changes);
  } catch (const std::exception& error) {
    problem = problem_of(error);
    problem->message = text("after step ", counters_.step, ": ", problem->message);
    failures = 1;
  }
  try {
    replica_.clock.enter(Phase::kCommunication);  // So that waiting for a slow callback counts as waiting.
    if (trainer_.communicator().size() > 1) trainer_.host().sum(votes);
    replica_.clock.enter(Phase::kOther);
  } catch (const GroupError&) {
    if (problem) throw std::runtime_error{problem->message};  // Its state may be half updated, so it must not regroup.
    throw;
  }
  if (failures > 0) agree_on(trainer_.host(), problem);
  check.require_alike({changes, hashes, squares}, trainer_.host(), trainer_.communicator().size());
  if (stops > 0) notes_.observer_stops = true;
  if (finishes > 0) notes_.observer_finishes = true;
}

std::optional<ExitStatus> Run::train() {
  if (replica_.step_is_open && replica_.shards) trainer_.group().shards->gather_weights();
  best_unsaved_ = notes_.begun && is_at_its_best();
  if (notes_.begun) {
    log_once(text("Going on after step ", counters_.step, " with ", counted(context_.member.size(), "worker"), "."));
  } else {
    if (already_finished()) {
      trainer_.gather_averages();
      return kExitFinished;
    }
    if (settings_.watch != Settings{}.watch) trainer_.require_metric(watched_.name);
    if (context_.files != nullptr) announce_run(trainer_, context_.console);
    notes_ = {.begun = true, .first_step = counters_.step, .last_step = notes_.last_step};
    // A rescue has saved a step before its callbacks. The checkpoint has given every worker all the weights.
    replica_.step_is_open = notes_.last_step.step > 0;
  }
  if (replica_.shards) sharded_saves_.emplace(trainer_, context_.files, context_.console);
  if (context_.files != nullptr) progress_.emplace(context_.console, context_.terminal, trainer_.last_step());
  context_.monitor.joined(trainer_, context_.files != nullptr ? &context_.files->folder().path() : nullptr);
  try {
    call_observer([this] {
      observer_->before_steps(counters_.step, trainer_.last_step(), context_.member.size());
      return false;
    });
    if (std::exchange(replica_.step_is_open, false)) report(notes_.last_step);
    return loop();
  } catch (const AgreedFailure&) {
    save_after_failure();
    throw;
  } catch (const WorkerError&) {
    if (context_.member.size() == 1) save_after_failure();  // Otherwise the others do.
    throw;
  }
}

// A step that fails changes nothing, so the state is that of the last whole one.
void Run::save_after_failure() {
  progress_.reset();
  if (state_in_doubt_) return;
  if (sharded_saves_) {
    sharded_saves_->save_after_failure(context_.files, best_unsaved_);
  } else if (context_.files != nullptr) {
    context_.files->save_after_failure(best_unsaved_);
  }
}

void Run::save_if_due() {
  const bool best = std::exchange(best_unsaved_, false);
  if (sharded_saves_) {
    sharded_saves_->save_if_due(context_.files, best);
  } else if (context_.files != nullptr) {
    context_.files->save_if_due(best);
  }
}

void Run::run_state_check(const std::function<void()>& check) {
  state_in_doubt_ = true;
  try {
    check();
  } catch (const GroupError&) {
    state_in_doubt_ = false;
    throw;
  }
  state_in_doubt_ = false;
}

void Run::check_replicas() {
  run_state_check([this] { trainer_.check_replicas(); });
}

Run::Signalled Run::agree_on_signals() {
  const Member& member = context_.member;
  const bool signalled = signalled_();
  const bool would_leave =
      signalled && settings_.leave_on_sigterm && context_.signals.raised_by_sigterm_alone() && member.is_dispensable();
  std::array<std::int64_t, 3> votes{signalled && !would_leave ? 1 : 0, would_leave ? 1 : 0,
                                    member.rank() == 0 ? member.min_workers() : 0};
  trainer_.host().sum(votes);
  const auto [stopping, leaving, fewest] = votes;
  if (stopping + leaving == 0) return Signalled::kNobody;
  if (stopping > 0 || member.size() - leaving < std::max<std::int64_t>(fewest, 1)) return Signalled::kToStop;
  if (replica_.shards) trainer_.group().shards->move_all_off(would_leave);
  is_to_leave_ = would_leave;
  return Signalled::kSomeToLeave;
}

std::optional<ExitStatus> Run::loop() {
  while (true) {
    context_.member.require_group();
    const bool pause = trainer_.stop_agreed();
    Signalled signalled = pause ? agree_on_signals() : Signalled::kNobody;
    if (signalled == Signalled::kNobody && evaluation_due() && !evaluate()) signalled = agree_on_signals();
    if (signalled == Signalled::kToStop) return stop("a signal asked for it");
    if (signalled == Signalled::kSomeToLeave) return std::nullopt;
    if (at_the_end()) return finish();
    if (notes_.observer_stops) return stop("a callback asked for it");
    // The same command must get past the step at which it stopped the first time.
    if (counters_.step == settings_.stop_at && counters_.step > notes_.first_step)
      return stop("--stop-at asked for it");
    if (best_unsaved_ || since_folder_check_.seconds() > 1) keep_folder_whole();
    save_if_due();
    if (pause) return std::nullopt;
    step();
  }
}

void Run::keep_folder_whole() {
  since_folder_check_.lap();
  if (context_.files == nullptr || context_.files->is_whole()) return;
  context_.files = nullptr;  // They are gone even if the next line throws.
  context_.files = context_.make_folder_again();
}

bool Run::already_finished() {
  std::int64_t has_model = context_.files != nullptr && context_.files->has_model() ? 1 : 0;
  trainer_.host().sum(std::span{&has_model, 1});
  if (!at_the_end() || counters_.finished_at != counters_.step || has_model == 0) return false;
  const std::string extend =
      ended_by_observer()
          ? "A callback ended it for good. Give"
          : text("Raise ", out_of_patience() ? "--patience" : "--epochs or --steps", " to extend it, or give");
  const std::string finished = text("The run in ", in_quotes(settings_.out), " is already finished, after ",
                                    counted(counters_.step, "step"), ". ");
  if (replica_.interfaces.script == nullptr) {
    log_once(text(finished, extend, " --fresh or another --out to start anew."));
  } else if (context_.files != nullptr) {
    context_.console.warn(text("NOTHING WAS TRAINED. ", finished, "Its weights have replaced those of your model.\n  ",
                               extend, " fresh=True or another `out` to start anew. The old run is kept either way."));
  }
  return true;
}

void Run::step() {
  StepRecord record = trainer_.step(pause_wanted_);

  if (step_ms_.size() < kStepsInTheMedian) {
    step_ms_.push_back(record.step_ms);
  } else {
    step_ms_[record.step % kStepsInTheMedian] = record.step_ms;
  }
  step_seconds_ += record.step_ms / 1e3;
  samples_ += record.samples;
  if (sharded_saves_) sharded_saves_->after_step();
  report(record);
  context_.monitor.after_step(record);
}

void Run::report(StepRecord& record) {
  const auto write_record = [&] {
    if (context_.files == nullptr) return;
    context_.files->append(record);
    progress_->show(record);
  };
  // Callbacks come before any further collective, which a lost worker could break, and may add to the record. This is
  // also where a user's optimizer reports that it failed, perhaps half way through its update.
  try {
    run_state_check([&] { call_observer([&] { return observer_->after_step(record); }); });
  } catch (const std::exception&) {
    write_record();
    throw;
  }
  write_record();
  if (settings_.check_replicas_every > 0 && record.step % settings_.check_replicas_every == 0) check_replicas();
  record_pictures_if_due(trainer_, context_.files != nullptr ? &context_.files->folder() : nullptr, context_.console);
}

// Returns false if a stop signal interrupted the evaluation, which is then repeated when the run continues.
bool Run::evaluate() {
  if (context_.files != nullptr && !at_the_end() && !sharded_saves_) context_.files->expect_a_save();
  context_.monitor.before_evaluation();
  std::optional<Evaluation> evaluation = trainer_.evaluate([this] {
    context_.member.set_progress(counters_.step + 1, "evaluation");
    return signalled_();
  });
  if (!evaluation) return false;
  notes_.evaluation = std::move(evaluation);
  context_.monitor.after_evaluation(counters_.step, *notes_.evaluation);
  if (std::exchange(counters_.evaluated_at, counters_.step) == counters_.step) return true;

  if (const auto found = notes_.evaluation->metrics.find(watched_.name); found != notes_.evaluation->metrics.end()) {
    const double loss = watched_.sign * found->second;
    best_unsaved_ = loss < counters_.best_loss;
    counters_.evaluations_since_best = best_unsaved_ ? 0 : counters_.evaluations_since_best + 1;
    if (best_unsaved_) counters_.best_loss = loss;
  }
  if (context_.files != nullptr) {
    context_.files->folder().append(counters_.step, *notes_.evaluation);
    progress_->show(counters_.step, *notes_.evaluation);
  }
  call_observer([&] { return observer_->after_evaluation(counters_.step, *notes_.evaluation); });
  return true;
}

ExitStatus Run::finish() {
  progress_.reset();
  if (counters_.updates == 0) {
    throw AgreedFailure{kExitFailed, "every step was skipped, so nothing was trained. The warnings above say why."};
  }
  if (notes_.observer_finishes) counters_.ended_early_at = counters_.step;
  if (settings_.check_replicas_every > 0) check_replicas();
  const std::string reason = out_of_patience()     ? text("the evaluation ", watched_.name, " did not improve in ",
                                                          counted(settings_.patience, "evaluation"))
                             : ended_by_observer() ? "a callback asked for it"
                                                   : "";
  keep_folder_whole();
  const Summary all = summary_of_all(RunStatus::kFinished, reason);
  replica_.clock.enter(Phase::kSaving);
  trainer_.gather_averages();
  try {
    if (sharded_saves_) sharded_saves_->write_shards(context_.files);
  } catch (const AgreedFailure&) {
    together(trainer_.host(), [&] {  // The model is smaller, and may still fit.
      if (context_.files != nullptr && replica_.model.sharded_tables().empty()) context_.files->write_model();
    });
    throw;
  }
  together(trainer_.host(), [&] {
    if (context_.files == nullptr) return;
    context_.files->write_finished_run(all, best_unsaved_);
    context_.monitor.end(all, context_.files->folder().path());
  });
  if (out_of_patience()) log_once(text("Stopped early: ", reason, ". The best state is checkpoints/best.safetensors."));
  log_once(text("Finished ", counted(counters_.step, "step"), ". The model is ",
                in_quotes((std::filesystem::path{settings_.out} / "model.safetensors").string()), "."));
  return kExitFinished;
}

ExitStatus Run::stop(const std::string& reason) {
  progress_.reset();
  keep_folder_whole();
  const Summary all = summary_of_all(RunStatus::kStopped, reason);
  replica_.clock.enter(Phase::kSaving);
  if (sharded_saves_) sharded_saves_->write_shards(context_.files);
  // No rank leaves before the save is durable, since a launcher ends the whole job when the first one does.
  together(trainer_.host(), [&] {
    if (context_.files == nullptr) return;
    context_.files->save_now(best_unsaved_);
    context_.files->folder().write_summary(all);
    context_.monitor.end(all, context_.files->folder().path());
  });
  log_once(text("Saved step ", counters_.step, " and stopped, as ", reason, ". Run the same command",
                settings_.fresh ? ", without `fresh`," : "", " to continue."));
  return kExitStopped;
}

Summary Run::summary(RunStatus status, std::string reason) const {
  return {.status = status,
          .reason = std::move(reason),
          .steps = counters_.step,
          .workers = context_.member.size(),
          .device = c10::DeviceTypeName(replica_.compute.device().type(), /*lower_case=*/true),
          .transport = transport_,
          .step_ms = median(step_ms_),
          .samples_per_second = step_seconds_ > 0 ? static_cast<double>(samples_) / step_seconds_ : 0,
          .train_samples = trainer_.plan().samples,
          .skipped_samples = replica_.task.skipped_samples() + counters_.skipped_samples,
          .skipped_steps = counters_.step - counters_.updates,
          .eval = notes_.evaluation,
          .verdict = context_.monitor.verdict()};
}

Summary Run::summary_of_all(RunStatus status, std::string reason) {
  Summary all = summary(status, std::move(reason));
  context_.monitor.complete(all);
  return all;
}

}  // namespace lockstep
