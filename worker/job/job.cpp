#include "worker/job/job.h"

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/state/rescue.h"

namespace lockstep {

Job::Job(Settings settings, const ModelEntry& model, Member& member, Console& console)
    : asked_(std::move(settings)), model_(model), member_(member), console_(console), log_once_(console) {}

ExitStatus Job::run(StopSignals& signals, bool terminal) {
  GroupChange change = member_.is_outside() ? join_running_job(signals) : GroupChange{GroupChange::Kind::kRegrouped};
  while (change.kind == GroupChange::Kind::kRegrouped) {
    log_once_.speaks = member_.rank() == 0;
    if (!change.explanation.empty()) log_once_.warn(change.explanation);
    std::optional<GroupError> error;
    try {
      if (const std::optional<ExitStatus> status = train_in_group(signals, terminal)) {
        member_.leave(*status);
        return *status;
      }
      if (run_->is_to_leave()) return withdraw();
    } catch (const GroupError& loss) {
      error = loss;
    }
    change = change_group(error, signals);
  }
  return end_job(change);
}

// Loads the data and the model before it asks to enter, since that may take minutes and the job would have to wait.
GroupChange Job::join_running_job(const StopSignals& signals) {
  if (const std::string config = member_.await_terms([&] { return signals.raised(); }); !config.empty()) {
    member_.set_progress(0, "loading");
    joined_late_ = true;
    shared_.emplace(inherit(asked_, inherited_from_message(config)));
    require_config_of_job(config_of(*shared_), config);
    make_replica();
    require_config_of_job(config_of_replica(), config);
    if (trainer_->replica().shards) require_folder_in_sight(/*has_entered=*/false);
  }
  member_.set_progress(0, "");
  console_.info("The job is under way. This worker joins it at a step's edge, once there is room.");
  return member_.enter([&] { return signals.raised(); });
}

GroupChange Job::change_group(const std::optional<GroupError>& error, const StopSignals& signals) {
  GroupChange change = member_.regroup(error, [this] {
    if (run_) run_->lose_group();
    if (trainer_) trainer_->leave();
  });
  if (change.kind != GroupChange::Kind::kDismissed) return change;
  log_once_.speaks = false;
  if (state_ == StateHealth::kValid) state_ = StateHealth::kInvalid;
  drop_folder();
  console_.warn(text("this worker was left out, and will join again with the others' state: ", change.explanation));
  return member_.enter([&] { return signals.raised(); });
}

ExitStatus Job::withdraw() {
  member_.set_progress(trainer_->replica().counters.step, "saving");
  drop_folder();  // This waits for any save in progress, before another rank takes the folder.
  member_.withdraw();
  console_.info(text("This worker leaves after step ", trainer_->replica().counters.step,
                     ", as SIGTERM asked it to. The others go on."));
  run_->conclude_alone(kExitStopped);
  return kExitStopped;
}

ExitStatus Job::end_job(const GroupChange& change) {
  const bool has_run = holds_the_run();
  if (change.kind == GroupChange::Kind::kConcluded) {
    if (has_run) run_->conclude_alone(change.status);
    if (!has_run) console_.info("The job ended before this worker had joined it.");
    return change.status;
  }
  console_.error(member_.is_outside()
                     ? change.explanation
                     : text("rank ", member_.rank(), " of ", member_.size(), ": ", change.explanation));
  if (change.kind == GroupChange::Kind::kEvicted) return member_.status_after_loss();
  if (!has_run && member_.group().generation <= 1) {
    record_failure(change.explanation);
    return kExitFailed;
  }
  // Rank 0 saves first if it can, as it may be the only rank that sees the folder.
  return rescue(change.explanation, [this] { member_.wait_for_rank_zero(); }) ? member_.status_after_loss()
                                                                              : kExitFailed;
}

bool Job::holds_the_run() { return run_ && run_->notes().begun && state_ == StateHealth::kValid; }

ShardRescueOutcome Job::rescue_own_shards() {
  if (!trainer_ || !trainer_->replica().shards) return ShardRescueOutcome::kComplete;
  Replica& replica = trainer_->replica();
  const ShardVersion& version = replica.shards->version();
  if (version.stamp.empty() || own_ranges_overwritten_ || run_->state_in_doubt() ||
      !may_rescue_into(asked_.out, member_.group()))
    return ShardRescueOutcome::kIncomplete;
  if (version.step == 0 && !replica.shards->pending()) return ShardRescueOutcome::kIncomplete;
  member_.set_progress(version.step, "saving");
  try {
    return rescue_shards(*replica.shards, {holds_the_run() && version.step == replica.counters.step,
                                           replica.step_is_open, Seconds{asked_.stall_timeout}});
  } catch (const std::exception& error) {
    console_.error(text("the shards of step ", version.step, " could not be saved: ", message_of(error)));
    return ShardRescueOutcome::kIncomplete;
  }
}

bool Job::rescue(const std::string& why, const std::function<void()>& await_turn) {
  const ShardRescueOutcome shards = rescue_own_shards();
  await_turn();
  if (!holds_the_run() || run_->state_in_doubt() || shards == ShardRescueOutcome::kLeftToOthers) return true;
  Counters& counters = trainer_->replica().counters;
  member_.set_progress(counters.step, "saving");
  drop_folder();
  const Summary summary = run_->summary(RunStatus::kStopped, why);
  const auto write = [&](RunFolder& folder) {
    RunFiles files{folder, *shared_, model_.info, trainer_->replica(), console_};
    files.take_over(run_->notes());
    folder.write_summary(summary);
    monitor_.end(summary, folder.path());
    if (counters.step == 0) return;
    if (shards == ShardRescueOutcome::kIncomplete) {
      log_once_.warn(text(
          "step ", counters.step,
          " cannot be saved, as some of its shards are lost. The same command continues from the last checkpoint."));
      return;
    }
    counters.finished_at = 0;  // The summary now says "stopped", so the next start must finish the run again.
    files.save_now(run_->is_at_its_best());
    console_.info(text("Saved step ", counters.step, ". Run the same command to continue."));
  };
  return save_last_step(
      {member_.group(), member_.rank(), counters.step, asked_.out, Seconds{asked_.stall_timeout}, write}, console_);
}

void Job::drop_folder() {
  monitor_.write_to(nullptr);
  files_.reset();
  folder_.reset();
}

void Job::record_failure(const std::string& why) {
  const bool begun = run_ && run_->notes().begun;
  const bool earlier_summary_stands = !begun && trainer_ && trainer_->replica().counters.step > 0;
  if (!folder_ || earlier_summary_stands) return;
  const Summary summary =
      begun ? run_->summary(RunStatus::kFailed, why) : Summary{.reason = why, .workers = member_.size()};
  folder_->write_summary(summary);
  monitor_.end(summary, folder_->path());
}

}  // namespace lockstep
