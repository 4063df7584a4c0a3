#include "worker/report/run_folder.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/report/metrics_json.h"
#include "worker/settings/job_file.h"
#include "worker/state/checkpoint/checkpoint_store.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kJobHeading = "# The settings of this run in full, written by Lockstep.";

InputError unusable(const std::system_error& problem) {
  return InputError{text(problem.what(), ". --out must name a folder that this user can write to")};
}

// Replaces the file with a copy, so that a displaced writer that still has it open appends to an unlinked file.
void orphan_open_handles(const fs::path& file) {
  if (!is_present(file)) return;
  const fs::path copy = folder_of(file) / ".taken-over";
  fs::remove(copy);  // A writer that froze during an earlier takeover may have it open.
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

std::vector<std::string> differences(const Settings& before, const Settings& now, const ModelInfo& model) {
  const auto old_values = defining_settings(before);
  std::vector<std::string> changes;
  auto values = defining_settings(now);
  for (const ModelOption& option : model.options) {
    if (!option.defines_the_run) values.erase(option.name);
  }
  for (const auto& [key, value] : values) {
    const auto old = old_values.find(key);
    if (old != old_values.end() && old->second != value)
      changes.push_back(text(key, " was ", old->second, " and is now ", value));
  }
  return changes;
}

}  // namespace

bool RunFolder::is_whole() const {
  return lock_->is_in_place() && is_present(job_file()) && is_present(job_file_copy()) &&
         is_present(path_ / "metrics.jsonl");
}

bool RunFolder::has_model() const { return is_present(path_ / "model.safetensors"); }
bool RunFolder::has_work() const { return has_model() || has_checkpoints(path_ / "checkpoints"); }

InputError RunFolder::occupied(std::string_view by, std::string_view remedy) const {
  return InputError{text(named(shown_), " holds ", by, ". Choose another --out", remedy)};
}

// Users edit job.toml and run it again, so the settings that the work was done with are read from a hidden copy.
std::optional<Layer> RunFolder::settings_of_work() const {
  if (!has_work()) return std::nullopt;
  if (is_present(job_file_copy())) return read_job_file(job_file_copy());
  if (is_ours(job_file())) return read_job_file(job_file());
  return std::nullopt;
}

// In a folder that no job has used yet, files with these names belong to the user.
void RunFolder::require_no_users_files() const {
  if (last_tenure(path_) || is_present(job_file_copy()) || is_ours(job_file())) return;
  if (has_checkpoints(path_ / "checkpoints")) return;
  for (const char* name : {"metrics.jsonl", "summary.json", "status.json", "report.html", "trace.json", "assets.json",
                           "assets.safetensors"}) {
    if (!is_present(path_ / name)) continue;
    throw occupied(text("a ", name, " that was not written by Lockstep, and the run needs that name"),
                   ", or move the file");
  }
}

// With `--out .` the job file may be the user's own, with comments that rewriting it would lose.
void RunFolder::keep_users_job_file() const {
  if (!is_present(job_file()) || is_ours(job_file())) return;
  fs::path copy = path_ / "job.original.toml";
  for (int number = 2; is_present(copy); ++number) copy = path_ / text("job.original-", number, ".toml");
  fs::copy_file(job_file(), copy);
  log_.info(text(named(job_file()), " now holds the settings in full; what it held is in ", named(copy)));
}

RunFolder::RunFolder(fs::path path, Log& log, Tenure claim, bool held_before) : path_(std::move(path)), log_(log) {
  try {
    make_folder(path_);
    if (!held_before) require_no_users_files();
    path_ = lock_.emplace(shown_, claim, log).write_path();
    remove_partial_files(path_);
    if (lock_->displaced_a_writer()) {
      orphan_open_handles(path_ / "metrics.jsonl");
      if (const fs::path events = path_ / "tensorboard"; is_folder(events)) {
        std::ranges::for_each(list_folder(events).files, orphan_open_handles);
      }
    }
    const fs::path probe = path_ / ".write-test";
    write_atomically(probe, "\n");
    fs::remove(probe);
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
}

std::optional<Settings> RunFolder::stored_settings(const ModelInfo& model) const {
  try {
    const std::optional<Layer> stored = settings_of_work();
    if (!stored || model_named_in(*stored) != model.name) return std::nullopt;
    return apply_layers({&*stored, 1}, {&model, 1}).settings;
  } catch (const InputError& fault) {
    throw occupied(text("a run whose settings cannot be read: ", fault.what()),
                   ", mend that file, or use the release that its first line names");
  }
}

void RunFolder::require_same_settings(const Settings& settings, const ModelInfo& model) const {
  if (const std::optional<Settings> stored = stored_settings(model)) {
    if (const auto changes = differences(*stored, settings, model); !changes.empty()) {
      throw occupied("a run of other settings: " + joined(changes, "; "), ", or go back to those to continue it");
    }
  } else if (const std::optional<Layer> other = settings_of_work()) {
    throw occupied(text("a run of other settings: model was ", in_quotes(model_named_in(*other)), " and is now ",
                        in_quotes(model.name)));
  }
}

// The checkpoints move first. A run never overwrites a model that has none, so a kill half way loses nothing.
void RunFolder::set_work_aside() {
  if (!has_work()) return;
  fs::path aside = "earlier/1";
  for (int number = 2; is_present(path_ / aside); ++number) aside.replace_filename(text(number));
  try {
    make_folder(path_ / aside);
    for (const char* name : {".job.toml", "job.toml"}) {
      if (is_present(path_ / name)) fs::copy_file(path_ / name, path_ / aside / name);
    }
    for (const char* name :
         {"checkpoints", "assets.json", "assets.safetensors", "metrics.jsonl", "summary.json", "status.json",
          "report.html", "trace.json", "tensorboard", "pretrained", "model.safetensors"}) {
      const bool is_users = name == std::string_view{"pretrained"} && !is_present(path_ / name / ".lockstep");
      if (is_present(path_ / name) && !is_users) fs::rename(path_ / name, path_ / aside / name);
    }
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
  log_.info(text("The run that was in ", named(shown_), " is now in ", named(shown_ / aside), "."));
}

void RunFolder::begin(const Settings& settings, const ModelInfo& model, std::int64_t step) {
  require_same_settings(settings, model);
  if (step > 0 && !is_present(job_file())) {
    log_.warn(text(named(job_file()), " is missing, so the settings cannot be compared with the checkpoint's"));
  }
  if (step == 0 && has_model()) {
    throw occupied("a trained model, and no checkpoint to continue from", "; --init starts from that model's weights");
  }

  Settings to_store = settings;
  if (const std::optional<Settings> stored = stored_settings(model); stored && step > 0) {
    if (!settings.init.empty() &&
        fs::absolute(settings.init).lexically_normal() != fs::path{stored->init}.lexically_normal()) {
      log_.warn(text("--init has no effect, as ", named(shown_), " holds a run; choose another --out to use it"));
    }
    to_store.init = stored->init;
  }

  try {
    keep_users_job_file();
    const std::string job = text(kJobHeading, " Release " LOCKSTEP_VERSION ".\n\n", to_job_file(to_store));
    write_atomically(job_file_copy(), job);
    write_atomically(job_file(), job);
    metrics_.emplace(path_ / "metrics.jsonl", step, log_);
  } catch (const std::system_error& problem) {
    throw unusable(problem);
  }
  try {
    if (settings.tensorboard) events_.emplace(path_ / "tensorboard", step, log_);
  } catch (const std::system_error& problem) {
    log_.warn(text(problem.what(), ". Training goes on without TensorBoard's files"));
  }
}

void RunFolder::append(const StepRecord& step) {
  if (metrics_) metrics_->append(step);
  if (events_) events_->append(step);
}

void RunFolder::append(std::int64_t step, const Evaluation& evaluation) {
  if (metrics_) metrics_->append(step, evaluation);
  if (events_) events_->append(step, evaluation);
}

void RunFolder::append(std::int64_t step, const std::string& tag, const Bitmap& bitmap) {
  if (events_) events_->append(step, tag, bitmap);
}

void RunFolder::write_summary(const Summary& summary) {
  try {
    // A start that was refused must not report its failure over the summary of the run that is already here.
    if (!metrics_ && has_work()) return;
    if (metrics_) metrics_->sync();
    if (events_) events_->sync();
    write_atomically(path_ / "summary.json", to_json(summary));
  } catch (const std::runtime_error& problem) {
    log_.error(problem.what());
  }
}

}  // namespace lockstep
