#include "worker/run/sharded_saves.h"

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/shards/shard_files.h"
#include "worker/trainer/group.h"

namespace lockstep {

ShardedSaves::ShardedSaves(Trainer& trainer, const RunFiles* files, Log& log)
    : trainer_(trainer), replica_(trainer.replica()), log_(log) {
  std::array<double, 2> of_rank_zero{};
  if (files != nullptr) of_rank_zero = {static_cast<double>(files->saved_step()), files->seconds_since_save()};
  trainer.host().sum(of_rank_zero);
  saved_step_ = static_cast<std::int64_t>(of_rank_zero[0]);
  seconds_since_save_ = of_rank_zero[1];
}

// The time of a save does not count, or a slow disk would have the run save after every step.
void ShardedSaves::after_step() {
  if (!std::exchange(has_just_saved_, false)) seconds_since_save_ += trainer_.agreed_step_seconds();
}

void ShardedSaves::write_shards(RunFiles* files) {
  replica_.clock.enter(Phase::kSaving);
  try {
    lockstep::write_shards(*replica_.shards, *trainer_.group().shards, trainer_.host(), trainer_.group().rank(),
                           replica_.step_is_open);
  } catch (const AgreedFailure&) {
    if (files != nullptr) files->drop_unused_shards();  // On a full disk, the next save needs their room.
    trainer_.host().barrier();
    throw;
  }
}

std::optional<std::string> ShardedSaves::save(RunFiles* files, bool best) {
  seconds_since_save_ = 0;
  has_just_saved_ = true;
  try {
    write_shards(files);
    together(trainer_.host(), [&] {
      if (files != nullptr) files->save_now(best);
    });
  } catch (const AgreedFailure& failure) {
    return failure.what();
  }
  saved_step_ = replica_.counters.step;
  return std::nullopt;
}

void ShardedSaves::save_if_due(RunFiles* files, bool best) {
  const Settings& settings = replica_.settings;
  const std::int64_t step = replica_.counters.step;
  const bool due = settings.checkpoint_every > 0 ? step % settings.checkpoint_every == 0
                                                 : seconds_since_save_ >= settings.checkpoint_seconds;
  if (!best && (!due || step == saved_step_)) return;
  if (const std::optional<std::string> why = save(files, best); why && files != nullptr) {
    log_.error(text("the checkpoint of step ", step, " was not saved: ", *why, ". Earlier checkpoints are whole, ",
                    best ? "best.safetensors stays an earlier one, " : "", "and training goes on."));
  }
  replica_.clock.enter(Phase::kOther);
}

void ShardedSaves::save_after_failure(RunFiles* files, bool best) {
  if (replica_.counters.step == saved_step_) return;
  const std::optional<std::string> why = save(files, best);
  if (files != nullptr) files->log_save_after_failure(why);
}

}  // namespace lockstep
