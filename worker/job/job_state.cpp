// Brings a new group's workers to one state: the newest that they hold between them, or else the folder's.
#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/job/job.h"
#include "worker/shards/regroup.h"
#include "worker/shards/shard_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"

namespace lockstep {

void Job::share_state(Communicator& communicator, HostValues& host) {
  Replica& replica = trainer_->replica();
  const Counters& counters = replica.counters;
  const StateVersion mine = state_ == StateHealth::kValid ? StateVersion{1, counters.step, replica.step_is_open ? 0 : 1,
                                                                         counters.evaluated_at, counters.finished_at}
                                                          : StateVersion{};
  const std::vector<StateVersion> versions = gather_versions(host, communicator, mine);
  Handover handover = plan_handover(versions);
  const StateVersion& newest = versions[handover.source];
  if (replica.shards && !handover.from_folder && !keep_shards(communicator, host, handover.source, newest)) {
    if (newest.step > 0) {
      log_once_.warn(text("no worker is left that holds some of the shards of step ", newest.step,
                          ", so the run returns to its last checkpoint"));
      state_ = StateHealth::kInvalid;
    }
    handover = plan_handover(std::vector<StateVersion>(versions.size()));
  } else if (handover.from_folder && state_ == StateHealth::kInvalid) {
    log_once_.warn("no worker is left that holds a whole state, so the run returns to its last checkpoint");
  }
  const std::function<void()> load = handover.from_folder ? read_state(communicator, host) : nullptr;
  replica.thaw_together(host, {});
  hand_over_replica(communicator, host, handover, !handover.from_folder && newest.closed == 0);
  if (load) load_own_shards(communicator, host, load);

  together(host, [&] {
    if (files_) {
      files_->catch_up(run_->notes());
    } else if (folder_) {
      if (!std::filesystem::exists(folder_->path() / "job.toml")) {
        console_.warn(text("this host did not have ", in_quotes(asked_.out), ", so the run goes on in a new folder ",
                           "of that name on ", member_.host(0), ". Put --out where all hosts see it."));
      }
      files_.emplace(*folder_, *shared_, model_.info, replica, console_).take_over(run_->notes());
    }
  });
}

// Collective. Returns whether the workers hold every shard of the newest state.
bool Job::keep_shards(Communicator& communicator, HostValues& host, int source, const StateVersion& newest) {
  Replica& replica = trainer_->replica();
  const bool shards_dense = replica.model.shards_dense();
  return align_shards(*replica.shards, communicator, host,
                      {.source = source,
                       .step = newest.step,
                       .may_keep = newest.closed != 0 || !shards_dense || !own_ranges_overwritten_,
                       .before_rolling_forward = [&] {
                         console_.info(text("Rank ", member_.rank(), " missed the end of step ", newest.step,
                                            ", and makes it now on its shards."));
                         if (shards_dense) state_ = StateHealth::kInvalid;  // Its weights will be of two steps.
                       }});
}

// Collective. Rank 0 reads the replicated state. Returns what fills this rank's shards, if there are any.
std::function<void()> Job::read_state(Communicator& communicator, HostValues& host) {
  Replica& replica = trainer_->replica();
  const bool fresh = starts_afresh();
  std::optional<Checkpoint> newest;
  const auto choose = [&](const ShardVerifier& verify) {
    if (state_ == StateHealth::kInvalid && !has_checkpoints(folder_->path() / "checkpoints")) {
      throw std::runtime_error{text("every copy of ", replica.shards ? "a part of " : "",
                                    "the run was lost before its first checkpoint. Run the same command again.")};
    }
    files_.emplace(*folder_, *shared_, model_.info, replica, console_);
    if (!fresh) newest = files_->newest_checkpoint(verify);
  };
  std::function<void()> load;
  if (replica.shards) {
    replica.shards->reset(0);
    verify_shards_together(asked_, communicator, host, choose);
    const std::string name = host.broadcast(newest ? newest->path.filename().string() : "", /*root=*/0);
    const std::filesystem::path path = std::filesystem::path{asked_.out} / "checkpoints" / name;
    load = [&replica, path] { load_shards(*replica.shards, open_with_shards(path)); };
    // Now, since --fresh is about to set aside the folder's files, and --init may be one of them.
    if (name.empty()) together(host, [&] { load = open_initial_rows(*replica.shards, replica.interfaces.assets); });
  }
  together(host, [&] {
    if (!folder_) return;
    if (!replica.shards) choose(verify_all_shards);
    replica.step_is_open = false;
    run_->notes() = files_->start_from(newest, trainer_->last_step(), fresh);
    state_ = StateHealth::kValid;
  });
  return load;
}

// Collective. While a step is open, the source lacks the others' ranges of the weights, so those are left alone.
void Job::hand_over_replica(Communicator& communicator, HostValues& host, const Handover& handover, bool step_is_open) {
  Replica& replica = trainer_->replica();
  const Registry registry = step_is_open ? replica.registry.without(Placement::kGathered) : replica.registry;
  RunNotes& notes = run_->notes();
  const RunNotes source_notes = RunNotes::decode(host.broadcast(notes.encode(), handover.source));
  for (const std::vector<int>& receivers : handover.rounds) {
    const bool is_receiver = std::ranges::count(receivers, member_.rank()) > 0;
    if (is_receiver) {
      state_ = StateHealth::kInvalid;
      own_ranges_overwritten_ = !step_is_open;
    }
    hand_over(registry, communicator, replica.compute.kernels(), handover.source, receivers);
    host.barrier();  // Only this proves that the source lived until the copy was complete.
    if (is_receiver) {
      state_ = StateHealth::kValid;
      notes = source_notes;
      replica.step_is_open = step_is_open;
      own_ranges_overwritten_ = false;
      // The source's callbacks may have changed weights whose masters are here.
      for (const Parameter& each : replica.shards ? replica.shards->dense_parameters() : std::span<const Parameter>{})
        replica.follow_write(each.tensor);
    }
    host.barrier();  // The next round must not overwrite the fallback before these copies are valid.
  }
  notes = source_notes;
}

// Collective.
void Job::load_own_shards(Communicator& communicator, HostValues& host, const std::function<void()>& load) {
  Replica& replica = trainer_->replica();
  const std::string stamp = draw_stamp(communicator, host);
  together(host, [&] {
    with_advice_on_sharding([&] { take_first_shards(*replica.shards, numbered_hosts(), member_.rank()); });
    load();
  });
  replica.shards->mark_loaded({replica.counters.step, stamp}, replica.counters.updates);
}

std::vector<int> Job::numbered_hosts() const {
  std::vector<std::string> hosts;
  hosts.reserve(member_.size());
  for (int rank = 0; rank < member_.size(); ++rank) hosts.push_back(member_.host(rank));
  return number_hosts(hosts);
}

}  // namespace lockstep
