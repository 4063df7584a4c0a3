// What each new group does before its first step. A stage that an earlier group has finished is not done again.
#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "kernels/self_check.h"
#include "worker/agreement/together.h"
#include "worker/hardware/cores.h"
#include "worker/job/job.h"
#include "worker/state/handover.h"
#include "worker/state/rescue.h"

namespace lockstep {
namespace {

constexpr std::int64_t kExactMicroBatches = 4;  // By default. More would let more workers in, but each costs a pass.
constexpr std::int64_t kLeastExactMicroBatch = 2;

std::vector<StateVersion> gather_standings(HostValues& host, const Communicator& communicator,
                                           const StateVersion& mine) {
  const std::array fields{mine.whole, mine.step, mine.evaluated_at, mine.finished_at};
  std::vector<std::int64_t> all(fields.size() * communicator.size());
  std::ranges::copy(fields, &all[fields.size() * communicator.rank()]);
  host.sum(all);
  std::vector<StateVersion> by_rank;
  for (std::size_t at = 0; at < all.size(); at += fields.size()) {
    by_rank.push_back({all[at], all[at + 1], all[at + 2], all[at + 3]});
  }
  return by_rank;
}

}  // namespace

std::optional<ExitStatus> Job::take_part(StopSignals& signals, bool terminal) {
  try {
    set_up(signals, terminal);
  } catch (const GroupError&) {
    throw;
  } catch (const std::exception& error) {
    rescue(message_of(error));  // An earlier group's steps must not be lost for this one's fault.
    throw;
  }
  return run_->go_on(files_ ? &*files_ : nullptr);
}

void Job::set_up(StopSignals& signals, bool terminal) {
  member_.set_progress(0, "meeting");
  std::unique_ptr<Communicator> communicator = member_.connect();
  {
    HostValues host{*communicator};
    member_.set_progress(0, "loading");
    together(host, [&] { hold_folder(); });
    require_alike(host, "--exact", settings_.exact ? "on" : "off", "Give every worker the same flags.");
    if (settings_.exact) settle_exact_settings(host);
    keep_stored_switches(host);
    JobConfig terms = terms_of(settings_);
    require_same_terms(host, terms);
    together(host, [&] {
      if (!trainer_) make_replica();
      if (auto* const observer = dynamic_cast<RunObserver*>(task_.get())) observer->at_start(member_.rank());
      member_.set_progress(0, "loaded");
    });
    const JobConfig of_replica = terms_of_replica();
    require_same_terms(host, of_replica);
    terms.insert(terms.end(), of_replica.begin(), of_replica.end());
    std::ranges::copy(switches_of(settings_), std::back_inserter(terms));
    member_.set_terms(encode(terms));

    if (!run_) run_.emplace(*trainer_, Run::Surroundings{member_, signals, console_, terminal, monitor_});
    share_state(*communicator, host);
  }
  signals.catch_interrupt_and_terminate();
  trainer_->join(std::move(communicator));
}

void Job::hold_folder() {
  const Tenure tenure = tenure_of(member_.group(), member_.survives());
  if (folder_ && (member_.rank() != 0 || !folder_->renew(tenure.term))) drop_folder();
  if (!folder_ && member_.rank() == 0) folder_.emplace(settings_.out, console_, tenure);
}

// Neither may follow the number of workers or cores. What was not given is the stored run's, or else a fixed default.
void Job::settle_exact_settings(HostValues& host) {
  std::array<std::int64_t, 2> defaults{};
  together(host, [&] {
    if (!folder_) return;
    const std::optional<Settings> stored = settings_to_continue();
    const std::int64_t share = (settings_.batch + kExactMicroBatches - 1) / kExactMicroBatches;
    defaults = stored && stored->exact
                   ? std::array{stored->micro_batch, stored->threads}
                   : std::array<std::int64_t, 2>{std::min(std::max(share, kLeastExactMicroBatch), settings_.batch), 1};
  });
  host.sum(defaults);
  if (settings_.micro_batch == 0) settings_.micro_batch = defaults[0];
  if (settings_.threads == 0) settings_.threads = defaults[1];
}

// What a run stored as off stays off, as for those that began when that was the default.
void Job::keep_stored_switches(HostValues& host) {
  std::array<std::int64_t, 2> off{};
  together(host, [&] {
    if (const std::optional<Settings> stored = folder_ ? settings_to_continue() : std::nullopt) {
      off = {stored->tf32_is_named && !stored->tf32 ? 1 : 0,
             stored->cudnn_autotune_is_named && !stored->cudnn_autotune ? 1 : 0};
    }
  });
  host.sum(off);
  settings_.tf32_is_named |= off[0] > 0;
  settings_.cudnn_autotune_is_named |= off[1] > 0;
}

// A launcher that starts the job again after a failure or a time limit gives the same flags, and means it to go on.
bool Job::starts_afresh() const {
  const auto says_restart = [](const char* name) {
    const char* const count = std::getenv(name);
    return count != nullptr && std::string_view{count} != "0";
  };
  constexpr std::array kCounts{"SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"};
  return settings_.fresh && copy_ == Copy::kPristine && !came_in_late_ && std::ranges::none_of(kCounts, says_restart);
}

std::optional<Settings> Job::settings_to_continue() const {
  return starts_afresh() ? std::nullopt : folder_->stored_settings(model_.info);
}

void Job::make_compute() {
#ifdef LOCKSTEP_WITH_CUDA
  if (const std::optional<int> gpu = member_.gpu()) {
    compute_ = make_cuda_compute(running_, *gpu);
    check_against_cpu(compute_->kernels());
    return;
  }
#endif
  compute_ = make_cpu_compute(running_, host_memory_.emplace(settings_.memory_limit));
}

void Job::make_replica() {
  running_ = settings_;
  if (running_.threads == 0) running_.threads = member_.gpu() ? 1 : member_.cores();
  if (running_.loader_threads == 0) {
    running_.loader_threads = loader_threads_for(member_.cores(), member_.gpu().has_value());
  }
  make_compute();
  if (!compute_->has_hardware_for(running_.precision)) {
    log_once_.warn(text(compute_->kernels().name(), " has no instructions for --precision ",
                        running_.precision == Precision::kBf16 ? "bf16" : "fp16",
                        ", and emulating them is many times slower; computing in fp32"));
    running_.precision = Precision::kFp32;
  }
  compute_->seed(derive_seed(running_.seed, SeedUse::kWeights));
  task_ = model_.make_task(running_, compute_->device(), log_once_);
  trainer_.emplace(running_, *task_, *compute_, console_);
}

JobConfig Job::terms_of_replica() {
  const char* const same_files = "Give every host the same files.";
  JobConfig terms{
      {"their training data", describe_data(&task_->train_data()), same_files},
      {"their evaluation data", describe_data(task_->eval_data()), same_files},
      {"the names or shapes of the model's tensors", text("layout ", std::hex, trainer_->replica().first_layout),
       "Run the same build everywhere."},
      {"their kind of device", text(compute_->device().type()), "Check nvidia-smi, or give all --device cpu."},
      {"their support for --precision", running_.precision == settings_.precision ? "supported" : "missing",
       "Use --precision fp32."}};
  if (settings_.exact) {
    terms.push_back({"hardware", hardware_and_build(*compute_),
                     "--exact holds on one kind of device; use --micro-batch N without it on mixed ones."});
  }
  return terms;
}

void Job::share_state(Communicator& communicator, HostValues& host) {
  Replica& replica = trainer_->replica();
  const Counters& counters = replica.counters;
  const StateVersion mine = copy_ == Copy::kWhole
                                ? StateVersion{1, counters.step, counters.evaluated_at, counters.finished_at}
                                : StateVersion{};
  const Handover handover = plan_handover(gather_standings(host, communicator, mine));
  if (handover.from_folder) {
    together(host, [&] {
      if (folder_) read_state();
    });
  }
  replica.thaw_together(host, {});
  RunNotes& notes = run_->notes();
  const RunNotes givers = RunNotes::decode(host.broadcast(notes.encode(), handover.giver));
  for (const std::vector<int>& takers : handover.rounds) {
    const bool takes = std::ranges::count(takers, member_.rank()) > 0;
    if (takes) copy_ = Copy::kSpoiled;
    replica.registry.hand_over(communicator, replica.compute.kernels(), handover.giver, takers);
    host.barrier();  // Only this shows that the giver saw it through.
    if (takes) {
      copy_ = Copy::kWhole;
      notes = givers;
    }
    host.barrier();  // No copy is overwritten before these are whole.
  }
  notes = givers;
  together(host, [&] {
    if (files_) {
      files_->catch_up(notes);
    } else if (folder_) {
      if (!std::filesystem::exists(folder_->path() / "job.toml")) {
        console_.warn(text("this host did not have ", in_quotes(settings_.out), ", so the run goes on in a new folder ",
                           "of that name on ", member_.host(0), ". Put --out where all hosts see it."));
      }
      files_.emplace(*folder_, settings_, model_.info, replica, console_).take_over(notes);
    }
  });
}

void Job::read_state() {
  if (copy_ == Copy::kSpoiled && !has_checkpoints(folder_->path() / "checkpoints")) {
    throw std::runtime_error{"every copy of the run was lost before its first checkpoint. Run the same command again."};
  }
  files_.emplace(*folder_, settings_, model_.info, trainer_->replica(), console_)
      .start_from_folder(trainer_->last_step(), starts_afresh());
  run_->notes() = {};
  copy_ = Copy::kWhole;
}

}  // namespace lockstep
