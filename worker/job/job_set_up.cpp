// What each new group does before its first step. A stage that an earlier group has finished is not done again.
#include <algorithm>
#include <thread>

#include "base/host.h"
#include "base/random.h"
#include "base/text.h"
#include "kernels/self_check.h"
#include "worker/agreement/together.h"
#include "worker/job/job.h"
#include "worker/launch/launcher.h"
#include "worker/state/rescue.h"
#include "worker/trainer/placement.h"

namespace lockstep {

std::optional<ExitStatus> Job::train_in_group(StopSignals& signals, bool terminal) {
  try {
    set_up(signals, terminal);
  } catch (const GroupError&) {
    throw;
  } catch (const std::exception& error) {
    rescue(message_of(error));  // Save the steps that earlier groups made, although this group cannot start.
    throw;
  }
  return run_->resume_in_group(files_ ? &*files_ : nullptr);
}

void Job::set_up(StopSignals& signals, bool terminal) {
  member_.set_progress(0, "meeting");
  std::unique_ptr<Communicator> communicator = member_.connect();
  {
    HostValues host{*communicator};
    member_.set_progress(0, "loading");
    together(host, [&] { hold_folder(); });
    const InheritedSettings inherited = inherited_from_folder(host);
    if (!trainer_) shared_.emplace(inherit(asked_, inherited));
    JobConfig config = config_of(*shared_);
    require_same_config(host, config);
    together(host, [&] {
      if (!trainer_) make_replica();
      if (RunObserver* const observer = trainer_->replica().interfaces.observer) observer->at_start(member_.rank());
      member_.set_progress(0, "loaded");
    });
    const JobConfig of_replica = config_of_replica();
    require_same_config(host, of_replica);
    config.insert(config.end(), of_replica.begin(), of_replica.end());
    member_.set_terms(encode_config_message(config, inherited_from(*shared_)));

    if (trainer_->replica().shards) together(host, [&] { require_folder_in_sight(/*has_entered=*/true); });

    if (!run_)
      run_.emplace(*trainer_, Run::Context{member_, signals, console_, terminal, monitor_,
                                           [this] { return make_folder_again(); }});
    share_state(*communicator, host);
  }
  signals.catch_interrupt_and_terminate();
  trainer_->join(std::move(communicator), numbered_hosts());
}

void Job::hold_folder() {
  const Tenure tenure = tenure_of(member_.group(), member_.survives());
  if (folder_ && (member_.rank() != 0 || !folder_->renew(tenure.term))) drop_folder();
  // By default this outlasts NFS 4's lease of 90 s. The other ranks wait only for the stall timeout.
  const Seconds patience{std::min(4 * asked_.timeout, asked_.stall_timeout / 2)};
  const Deadline deadline = Deadline::after(patience);
  for (int tries = 0; !folder_ && member_.rank() == 0; ++tries) {
    try {
      folder_.emplace(asked_.out, console_, tenure);
    } catch (const FolderBusy& busy) {
      if (deadline.passed()) throw;
      if (tries == 1) console_.warn(text(busy.what(), ". Waiting up to ", patience.count(), " s for the lock."));
      std::this_thread::sleep_for(Seconds{0.25});
    }
  }
}

void Job::require_folder_in_sight(bool has_entered) const {
  if (has_entered && member_.rank() == 0) return;
  const std::optional<Tenure> last = last_tenure(asked_.out);
  if (last ? !has_entered || last->job == member_.group().job : !lacks_lock_file(asked_.out)) return;
  throw InputError{
      text("on ", host_name(), ", ", in_quotes(asked_.out), " is not the folder that rank 0 writes to. In ",
           "a sharded run every worker saves its own shards, so put --out on a file system that all ", "hosts share.")};
}

// The workers still hold the run, so deleting its folder need not lose it.
RunFiles* Job::make_folder_again() {
  constexpr int kTries = 3;  // The deletion may still be going on.
  const Tenure tenure = tenure_of(member_.group(), member_.survives());
  if (const auto last = last_tenure(asked_.out); last && last->job == tenure.job && last->term > tenure.term) {
    return &*files_;  // A successor has fenced this worker off, which the coordinator is about to tell it.
  }
  const std::string loss = text("files of the run in ", in_quotes(asked_.out), " have been deleted or moved");
  for (int tried = 1;; ++tried) {
    try {
      drop_folder();
      if (was_last_held_by_another_job(asked_.out, tenure)) throw std::runtime_error{"another job has used it since"};
      folder_.emplace(asked_.out, console_, tenure, /*held_before=*/true);
      files_.emplace(*folder_, *shared_, model_.info, trainer_->replica(), console_).take_over(run_->notes());
      const Replica& replica = trainer_->replica();  // One rank cannot save shards, so they wait for the next save.
      if (!has_checkpoints(folder_->path() / "checkpoints") && replica.counters.step > 0 && !replica.shards)
        files_->save_now(run_->is_at_its_best());
      break;
    } catch (const std::exception& error) {
      if (tried == kTries) throw std::runtime_error{text(loss, ", and cannot be written again: ", error.what())};
      std::this_thread::sleep_for(Seconds{1});
    }
  }
  monitor_.write_to(&folder_->path());
  console_.warn(text(loss, ". They are written again, but earlier metrics and checkpoints that were lost stay lost."));
  return &*files_;
}

// Collective. Only rank 0 sees the folder, so it reads the stored settings for all.
InheritedSettings Job::inherited_from_folder(HostValues& host) {
  InheritedSettings inherited;
  together(host, [&] {
    if (!folder_ || starts_afresh()) return;
    if (const std::optional<Settings> stored = folder_->stored_settings(model_.info))
      inherited = inherited_from(*stored);
  });
  return inherited_from_message(host.broadcast(encode_config_message({}, inherited), /*root=*/0));
}

// A launcher that restarts the job after a failure or a time limit repeats --fresh, but means the run to continue.
bool Job::starts_afresh() const {
  const auto says_restart = [](const char* name) {
    const char* const count = std::getenv(name);
    return count != nullptr && std::string_view{count} != "0";
  };
  return asked_.fresh && state_ == StateHealth::kInitial && !joined_late_ &&
         std::ranges::none_of(kRestartCountVariables, says_restart);
}

void Job::make_compute(const Settings& settings) {
#ifdef LOCKSTEP_WITH_CUDA
  if (const std::optional<int> gpu = member_.gpu()) {
    compute_ = make_cuda_compute(settings, *gpu);
    check_against_cpu(compute_->kernels());
    return;
  }
#endif
  compute_ = make_cpu_compute(settings, host_memory_.emplace(settings.memory_limit));
}

void Job::make_replica() {
  HostFacts facts{.cores = member_.cores(), .has_card = member_.gpu().has_value()};
  make_compute(resolve(*shared_, facts));  // Only the device can say which precisions it has.
  facts.has_precision = compute_->has_hardware_for(asked_.precision);
  if (!facts.has_precision) {
    log_once_.warn(text(compute_->kernels().name(), " has no instructions for --precision ",
                        asked_.precision == Precision::kBf16 ? "bf16" : "fp16",
                        ", and emulating them is many times slower; computing in fp32"));
  }
  const Settings& settings = resolved_.emplace(resolve(*shared_, facts));
  compute_->seed(derive_seed(settings.seed, SeedUse::kWeights));
  task_ = model_.make_task(settings, compute_->device(), log_once_);
  with_advice_on_sharding([&] { trainer_.emplace(settings, *task_, *compute_, console_); });
}

void Job::with_advice_on_sharding(const std::function<void()>& allocate) {
  try {
    allocate();
  } catch (const std::exception& error) {
    if (!is_out_of_memory(error)) throw;
    // Only the built-in optimizers allocate their state this early.
    const int workers = member_.is_outside() ? 1 : member_.size();
    throw InputError{problem_of(error).message + advise_on_sharding(task_->tensors(), *shared_, workers, true)};
  }
}

JobConfig Job::config_of_replica() {
  const char* const same_files = "Give every host the same files.";
  JobConfig config{
      {"their training data", describe_data(&task_->train_data()), same_files},
      {"their evaluation data", describe_evaluation_data(*task_), same_files},
      {"the names or shapes of the model's tensors", text("layout ", std::hex, trainer_->replica().first_layout),
       "Run the same build everywhere."},
      {"their kind of device", text(compute_->device().type()), "Check nvidia-smi, or give all --device cpu."},
      {"their support for --precision", resolved_->precision == asked_.precision ? "supported" : "missing",
       "Use --precision fp32."}};
  std::string saving;
  std::string tables;
  if (std::optional<ShardedState>& shards = trainer_->replica().shards) {
    saving = text("--checkpoint-every ", asked_.checkpoint_every, " --checkpoint-seconds ", asked_.checkpoint_seconds,
                  asked_.init.empty() ? "" : " --init");
    for (const TableShards& each : shards->tables()) {
      const Table::Options& options = each.table().options();
      tables += text(in_quotes(options.name), " of ", each.recipe(), " with ",
                     options.start ? options.start->size() : options.rows, " rows; ");
    }
  }
  config.push_back({"their sharded tables", tables, "Build the same model everywhere."});
  config.push_back({"how they save and load shards", saving, "Give every worker the same job file and flags."});
  if (asked_.exact) {
    config.push_back({"hardware", hardware_and_build(*compute_),
                      "--exact holds on one kind of device; use --micro-batch N without it on mixed ones."});
  }
  return config;
}

}  // namespace lockstep
