#include "worker/state/rescue.h"

#include <thread>

#include "base/text.h"
#include "worker/compute/compute.h"

namespace lockstep {
namespace {

constexpr Seconds kTurn{0.05};
constexpr int kMostTurnsAhead = 4;

bool is_this_workers_to_write(const Rescue& rescue, const Tenure& mine) {
  const std::filesystem::path out = rescue.to_store.out;
  const std::optional<Tenure> last = last_tenure(out);
  if (!last || last->job != mine.job || last->term > mine.term) return false;
  const std::int64_t saved = latest_checkpoint_step(out / "checkpoints");
  const std::int64_t step = rescue.replica.counters.step;
  return last->term == mine.term ? saved < step : saved <= step;
}

void write(const Rescue& rescue, RunFolder& folder, Log& log) {
  RunFiles files{folder, rescue.to_store, rescue.model, rescue.replica, log};
  files.take_over(rescue.notes);
  folder.write_summary(rescue.summary);
  rescue.monitor.end(rescue.summary, folder.path());
  Counters& counters = rescue.replica.counters;
  if (counters.step == 0) return;
  counters.finished_at = 0;  // The summary no longer says so, and the next start must write it anew.
  files.save_now(rescue.best);
  log.info(text("Saved step ", counters.step, ". Run the same command to continue."));
}

}  // namespace

bool save_last_step(const Rescue& rescue, Log& log) {
  Tenure tenure = tenure_of(rescue.group, /*survives=*/true);
  ++tenure.term;
  std::this_thread::sleep_for(kTurn * std::min(rescue.rank, kMostTurnsAhead));
  const Deadline deadline = Deadline::after(Seconds{rescue.to_store.stall_timeout});
  try {
    while (is_this_workers_to_write(rescue, tenure)) {
      try {
        RunFolder folder{rescue.to_store.out, log, tenure};
        const bool overtaken = latest_checkpoint_step(folder.path() / "checkpoints") > rescue.replica.counters.step;
        if (!overtaken) write(rescue, folder, log);
        break;
      } catch (const FolderTaken& taken) {
        if (taken.by_a_later_term()) break;
        if (deadline.passed()) throw;
        std::this_thread::sleep_for(kTurn * (1 + (rescue.rank % kMostTurnsAhead)));
      } catch (const std::exception&) {
        const std::optional<Tenure> last = last_tenure(rescue.to_store.out);
        if (!last || last->term <= tenure.term) throw;
        break;  // A survivor that had heard of a later group has taken the work over.
      }
    }
    return true;
  } catch (const std::exception& error) {
    log.error(text("step ", rescue.replica.counters.step, " could not be saved: ", message_of(error)));
    return false;
  }
}

}  // namespace lockstep
