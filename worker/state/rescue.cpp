#include "worker/state/rescue.h"

#include <thread>

#include "base/host.h"
#include "base/text.h"
#include "worker/compute/compute.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/checkpoint_store.h"

namespace lockstep {
namespace {

constexpr Seconds kTurn{0.05};
constexpr int kMostTurnsAhead = 4;

// A lock file that cannot be read is no reason to skip the save: the lock itself still decides who writes.
bool is_this_workers_to_write(const Rescue& rescue, const Tenure& mine, Log& log) {
  const std::optional<Tenure> last = last_tenure(rescue.out);
  if (last ? last->job != mine.job : lacks_lock_file(rescue.out)) {
    log.warn(text("rank ", rescue.rank, " does not save step ", rescue.step, ", as ", named(rescue.out), " on ",
                  host_name(),
                  " is not this job's folder. Unless another rank saves it, the run will continue from "
                  "its last checkpoint."));
    return false;
  }
  if (last && last->term > mine.term) return false;
  const std::int64_t saved = latest_checkpoint_step(rescue.out / "checkpoints");
  return last && last->term < mine.term ? saved <= rescue.step : saved < rescue.step;
}

}  // namespace

bool may_rescue_into(const std::filesystem::path& out, GroupId group) {
  const std::optional<Tenure> last = last_tenure(out);
  return last ? last->job == group.job && last->term <= tenure_of(group, true).term + 1 : !lacks_lock_file(out);
}

bool save_last_step(const Rescue& rescue, Log& log) {
  Tenure tenure = tenure_of(rescue.group, /*survives=*/true);
  ++tenure.term;
  std::this_thread::sleep_for(kTurn * std::min(rescue.rank, kMostTurnsAhead));
  const Deadline deadline = Deadline::after(rescue.timeout);
  try {
    while (is_this_workers_to_write(rescue, tenure, log)) {
      try {
        RunFolder folder{rescue.out, log, tenure};
        const bool overtaken = latest_checkpoint_step(folder.path() / "checkpoints") > rescue.step;
        if (!overtaken) rescue.write(folder);
        break;
      } catch (const FolderTaken& taken) {
        if (taken.by_a_later_term()) break;
        if (deadline.passed()) throw;
      } catch (const FolderBusy&) {
        if (deadline.passed()) throw;
      } catch (const std::exception&) {
        const std::optional<Tenure> last = last_tenure(rescue.out);
        if (!last || last->term <= tenure.term) throw;
        break;  // A survivor of a later group has taken over the save.
      }
      std::this_thread::sleep_for(kTurn * (1 + (rescue.rank % kMostTurnsAhead)));
    }
    return true;
  } catch (const std::exception& error) {
    log.error(text("step ", rescue.step, " could not be saved: ", message_of(error)));
    return false;
  }
}

}  // namespace lockstep
