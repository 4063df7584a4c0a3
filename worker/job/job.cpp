#include "worker/job/job.h"

#include "base/random.h"
#include "base/text.h"
#include "kernels/self_check.h"
#include "worker/settings/job_file.h"
#include "worker/trainer/together.h"

namespace lockstep {
namespace {

constexpr std::int64_t kExactMicroBatches = 4;  // By default. More would let more workers in, but each costs a pass.
constexpr std::int64_t kLeastExactMicroBatch = 2;
constexpr int kMostGpuLoaderThreads = 4;

// The defining settings, and the others that decide which collective comes next.
std::map<std::string, std::string> shared_settings(const Settings& settings) {
  std::map<std::string, std::string> shared = defining_settings(settings);
  shared.insert({{"epochs", text(settings.epochs)},
                 {"steps", text(settings.steps)},
                 {"micro-batch", text(settings.micro_batch)},
                 {"stop-at", text(settings.stop_at)},
                 {"eval-every", text(settings.eval_every)},
                 {"patience", text(settings.patience)},
                 {"check-replicas-every", text(settings.check_replicas_every)},
                 {"balance", text(std::boolalpha, settings.balance)},
                 {"bucket-size", text(settings.bucket_size)},
                 {"wire", text(static_cast<int>(settings.wire))},
                 {"sparse-scheme", text(static_cast<int>(settings.sparse_scheme))}});
  return shared;
}

}  // namespace

Job::Job(Settings settings, const ModelEntry& model, Member& member, Console& console)
    : settings_(std::move(settings)),
      model_(model),
      member_(member),
      console_(console),
      log_once_(member.rank() == 0 ? static_cast<Log&>(console) : silent_) {}

ExitStatus Job::run(StopSignals& signals, bool terminal) {
  std::unique_ptr<Communicator> communicator = member_.connect();
  {
    HostValues host{*communicator};
    member_.set_progress(0, "loading");
    together(host, [&] {
      if (member_.rank() == 0) folder_.emplace(settings_.out, console_);
    });
    require_alike(host, "--exact", settings_.exact ? "on" : "off", "Give every worker the same flags.");
    if (settings_.exact) settle_exact_settings(host);
    require_same_settings(host);
    together(host, [&] { make_replica(); });
    require_same_replica(host);
    together(host, [&] {
      if (folder_) files_.emplace(*folder_, settings_, model_.info, trainer_->replica(), console_);
    });
  }
  signals.catch_interrupt_and_terminate();
  trainer_->join(std::move(communicator));
  run_.emplace(*trainer_, Run::Surroundings{member_, signals, console_, terminal, files_ ? &*files_ : nullptr});
  return run_->to_the_end();
}

// Neither may follow the number of workers or cores. What was not given is the stored run's, or else a fixed default.
void Job::settle_exact_settings(HostValues& host) {
  std::array<std::int64_t, 2> defaults{};
  together(host, [&] {
    if (!folder_) return;
    const std::optional<Settings> stored = folder_->stored_settings(model_.info);
    const std::int64_t share = (settings_.batch + kExactMicroBatches - 1) / kExactMicroBatches;
    defaults = stored && stored->exact ? std::array{stored->micro_batch, stored->threads}
                                       : std::array<std::int64_t, 2>{std::max(share, kLeastExactMicroBatch), 1};
  });
  host.sum(defaults);
  if (settings_.micro_batch == 0) settings_.micro_batch = defaults[0];
  if (settings_.threads == 0) settings_.threads = defaults[1];
}

void Job::require_same_settings(HostValues& host) const {
  const char* const remedy = "Give every worker the same job file and flags.";
  require_alike(host, "--model", settings_.model, remedy);
  const std::map<std::string, std::string> shared = shared_settings(settings_);
  std::string all;
  for (const auto& [key, value] : shared) all += text(key, "=", value, "\n");
  if (factions_of(host.all_gather(all)).size() == 1) return;
  for (const auto& [key, value] : shared) require_alike(host, "--" + key, value, remedy);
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
    running_.loader_threads = member_.gpu() ? std::clamp(member_.cores() - 1, 1, kMostGpuLoaderThreads) : 1;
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
  if (auto* const observer = dynamic_cast<RunObserver*>(task_.get())) observer->at_start(member_.rank());
  trainer_.emplace(running_, *task_, *compute_, console_);
}

void Job::require_same_replica(HostValues& host) {
  const char* const same_files = "Give every host the same files.";
  require_alike(host, "their training data", describe_data(&task_->train_data()), same_files);
  require_alike(host, "their evaluation data", describe_data(task_->eval_data()), same_files);
  require_alike(host, "the names or shapes of the model's tensors",
                text("layout ", std::hex, trainer_->replica().registry.layout_hash()),
                "Run the same build everywhere.");
  require_alike(host, "their support for --precision",
                running_.precision == settings_.precision ? "supported" : "missing", "Use --precision fp32.");
  if (settings_.exact) {
    require_alike(host, "hardware", hardware_and_build(*compute_),
                  "--exact holds on one kind of device; use --micro-batch N without it on mixed ones.");
  }
}

void Job::record_failure(const std::string& why) {
  if (!folder_) return;
  folder_->write_summary(run_ ? run_->summary(RunStatus::kFailed, why)
                              : Summary{.reason = why, .workers = member_.size()});
}

}  // namespace lockstep
