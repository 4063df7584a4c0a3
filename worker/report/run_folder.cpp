#include "worker/report/run_folder.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/report/json_records.h"
#include "worker/report/metrics_file.h"
#include "worker/report/tensorboard.h"
#include "worker/settings/job_file.h"
#include "worker/state/checkpoint/checkpoint_store.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobHeading = "# The settings of this run in full, written by Lockstep.";

InputError unusable(const std::system_error& problem) {
  return InputError{text(problem.what(), ". --out must name a folder that this user can write to")};
}

// Whoever still has the file open then appends to one that has no name.
void orphan_open_handles(const fs::path& file) {
  if (!is_present(file)) return;
  const fs::path copy = folder_of(file) / ".taken-over";
  fs::remove(copy);  // An earlier taker may have it open.
  fs::copy_file(file, copy);
  fs::rename(copy, file);
}

bool is_ours(const fs::path& job_file) {
  std::ifstream file{job_file};
  std::string heading;
  return std::getline(file, heading) && heading.starts_with(kJobHeading);
}

std::string model_named_in(const Layer& layer) {
  for (const Assignment& given : layer.assignments) {
    if (given.key == "model") return given.value;
  }
  return "";
}

std::vector<std::string> differences(const Settings& before, const Settings& now) {
  const auto old_values = defining_settings(before);
  std::vector<std::string> changes;
  for (const auto& [key, value] : defining_settings(now)) {
    const auto old = old_values.find(key);
    if (old != old_values.end() && old->second != value)
      changes.push_back(text(key, " was ", old->second, " and is now ", value));
  }
  return changes;
}

}  // namespace

struct RunFolder::State {
  fs::path path;
  Log& log;
  std::filesystem::path shown = path;
  std::optional<FolderLock> lock;
  std::optional<MetricsFile> metrics;  // From `begin` on.
  std::optional<TensorBoard> events;

  [[nodiscard]] fs::path job_file() const { return path / "job.toml"; }
  [[nodiscard]] fs::path job_file_copy() const { return path / ".job.toml"; }
  [[nodiscard]] bool has_model() const { return is_present(path / "model.safetensors"); }
  [[nodiscard]] bool has_work() const { return has_model() || has_checkpoints(path / "checkpoints"); }

  [[nodiscard]] InputError occupied(std::string_view by, std::string_view remedy = "") const {
    return InputError{text(named(shown), " holds ", by, ". Choose another --out", remedy)};
  }

  // Users edit job.toml and run it again, so the settings that the work was done with are read from a hidden copy.
  [[nodiscard]] std::optional<Layer> settings_of_work() const {
    if (!has_work()) return std::nullopt;
    if (is_present(job_file_copy())) return read_job_file(job_file_copy());
    if (is_ours(job_file())) return read_job_file(job_file());
    return std::nullopt;
  }

  // Until a job has been here, files of these names are the user's own.
  void require_no_users_files() const {
    if (last_tenure(path) || is_present(job_file_copy()) || is_ours(job_file()) ||
        has_checkpoints(path / "checkpoints"))
      return;
    for (const char* name : {"metrics.jsonl", "summary.json", "status.json", "report.html", "trace.json", "assets.json",
                             "assets.safetensors"}) {
      if (!is_present(path / name)) continue;
      throw occupied(text("a ", name, " that was not written by Lockstep, and the run needs that name"),
                     ", or move the file");
    }
  }

  // A run can do without them.
  void begin_events(std::int64_t step) {
    try {
      events.emplace(path / "tensorboard", step, log);
    } catch (const std::system_error& problem) {
      log.warn(text(problem.what(), ". Training goes on without TensorBoard's files"));
    }
  }

  // With `--out .` the job file may be the user's own, comments and all.
  void keep_users_job_file() const {
    if (!is_present(job_file()) || is_ours(job_file())) return;
    fs::path copy = path / "job.original.toml";
    for (int number = 2; is_present(copy); ++number) copy = path / text("job.original-", number, ".toml");
    fs::copy_file(job_file(), copy);
    log.info(text(named(job_file()), " now holds the settings in full; what it held is in ", named(copy)));
  }
};

RunFolder::RunFolder(fs::path path, Log& log, Tenure tenure) : state_(new State{std::move(path), log}) {
  try {
    make_folder(state_->path);
    state_->require_no_users_files();
    state_->path = state_->lock.emplace(state_->shown, tenure, log).way_in();
    remove_partial_files(state_->path);
    if (state_->lock->displaced_a_holder()) {
      orphan_open_handles(state_->path / "metrics.jsonl");
      if (const fs::path events = state_->path / "tensorboard"; is_folder(events)) {
        std::ranges::for_each(list_folder(events).files, orphan_open_handles);
      }
    }
    const fs::path probe = state_->path / ".write-test";
    write_atomically(probe, "\n");
    fs::remove(probe);
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
}

RunFolder::~RunFolder() = default;

const fs::path& RunFolder::path() const { return state_->path; }
bool RunFolder::renew(std::uint64_t term) { return state_->lock->renew(term); }

std::optional<Settings> RunFolder::stored_settings(const ModelInfo& model) const {
  try {
    const std::optional<Layer> stored = state_->settings_of_work();
    if (!stored || model_named_in(*stored) != model.name) return std::nullopt;
    return apply_layers({&*stored, 1}, {&model, 1}).settings;
  } catch (const InputError& fault) {
    throw state_->occupied(text("a run whose settings cannot be read: ", fault.what()),
                           ", mend that file, or use the release that its first line names");
  }
}

void RunFolder::require_same_settings(const Settings& settings, const ModelInfo& model) const {
  const State& state = *state_;
  if (const std::optional<Settings> stored = stored_settings(model)) {
    if (const auto changes = differences(*stored, settings); !changes.empty()) {
      throw state.occupied("a run of other settings: " + joined(changes, "; "), ", or go back to those to continue it");
    }
  } else if (const std::optional<Layer> other = state.settings_of_work()) {
    throw state.occupied(text("a run of other settings: model was ", in_quotes(model_named_in(*other)), " and is now ",
                              in_quotes(model.name)));
  }
}

// Without its checkpoints a folder's model is never overwritten, so a kill half way loses nothing.
void RunFolder::set_work_aside() {
  State& state = *state_;
  if (!state.has_work()) return;
  fs::path aside = "earlier/1";
  for (int number = 2; is_present(state.path / aside); ++number) aside.replace_filename(text(number));
  try {
    make_folder(state.path / aside);
    for (const char* name : {".job.toml", "job.toml"}) {
      if (is_present(state.path / name)) fs::copy_file(state.path / name, state.path / aside / name);
    }
    for (const char* name : {"checkpoints", "assets.json", "assets.safetensors", "metrics.jsonl", "summary.json",
                             "status.json", "report.html", "trace.json", "tensorboard", "model.safetensors"}) {
      if (is_present(state.path / name)) fs::rename(state.path / name, state.path / aside / name);
    }
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
  state.log.info(text("The run that was in ", named(state.shown), " is now in ", named(state.shown / aside), "."));
}

void RunFolder::begin(const Settings& settings, const ModelInfo& model, std::int64_t step) {
  State& state = *state_;
  require_same_settings(settings, model);
  if (step > 0 && !is_present(state.job_file())) {
    state.log.warn(
        text(named(state.job_file()), " is missing, so the settings cannot be compared with the checkpoint's"));
  }
  if (step == 0 && state.has_model()) {
    throw state.occupied("a trained model, and no checkpoint to continue from",
                         "; --init starts from that model's weights");
  }

  Settings to_store = settings;
  if (const std::optional<Settings> stored = stored_settings(model); stored && step > 0) {
    if (!settings.init.empty() &&
        fs::absolute(settings.init).lexically_normal() != fs::path{stored->init}.lexically_normal()) {
      state.log.warn(
          text("--init has no effect, as ", named(state.shown), " holds a run; choose another --out to use it"));
    }
    to_store.init = stored->init;
  }

  try {
    state.keep_users_job_file();
    const std::string job = text(kJobHeading, " Release " LOCKSTEP_VERSION ".\n\n", to_job_file(to_store));
    write_atomically(state.job_file_copy(), job);
    write_atomically(state.job_file(), job);
    state.metrics.emplace(state.path / "metrics.jsonl", step, state.log);
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
  if (settings.tensorboard) state.begin_events(step);
}

void RunFolder::append(const StepRecord& step) {
  if (state_->metrics) state_->metrics->append(step);
  if (state_->events) state_->events->append(step);
}

void RunFolder::append(std::int64_t step, const Evaluation& evaluation) {
  if (state_->metrics) state_->metrics->append(step, evaluation);
  if (state_->events) state_->events->append(step, evaluation);
}

void RunFolder::append(std::int64_t step, const std::string& tag, const Bitmap& picture) {
  if (state_->events) state_->events->append(step, tag, picture);
}

void RunFolder::write_summary(const Summary& summary) {
  try {
    // A start that was refused must not report its failure over the summary of the run that lives here.
    if (!state_->metrics && state_->has_work()) return;
    if (state_->metrics) state_->metrics->sync();
    if (state_->events) state_->events->sync();
    write_atomically(state_->path / "summary.json", to_json(summary));
  } catch (const std::runtime_error& problem) {
    state_->log.error(problem.what());
  }
}

}  // namespace lockstep
