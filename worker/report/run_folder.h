// The folder named by --out, which one job holds at a time.
#pragma once

#include <filesystem>
#include <optional>

#include "base/log.h"
#include "worker/report/folder_lock.h"
#include "worker/report/metrics_file.h"
#include "worker/report/tensorboard.h"
#include "worker/settings/layers.h"

namespace lockstep {

class RunFolder {
 public:
  // Makes the folder, proves it writable and locks it. Throws InputError if it cannot, if another job holds it,
  // or if it has files of the user's that a run would replace.
  RunFolder(std::filesystem::path path, Log& log, Tenure claim = {}, bool held_before = false);

  // All writes must use this path, which stops working once a successor has taken the folder over.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool renew(std::uint64_t term) { return lock_->renew(term); }  // False if it has been taken over.

  [[nodiscard]] bool is_whole() const;  // Whether the lock, and the files that begin() wrote, are still there.

  // The settings of the work that is already here, if there is any and it is of this model. Throws InputError.
  [[nodiscard]] std::optional<Settings> stored_settings(const ModelInfo& model) const;

  // Throws InputError, naming the keys, if the folder holds work (a checkpoint or a model) of other defining settings.
  void require_same_settings(const Settings& settings, const ModelInfo& model) const;

  void set_work_aside();  // Moves any work, with all that was written about it, into a new folder earlier/N.

  // Checks the settings, writes job.toml, and truncates metrics.jsonl and the events after `step`, so no step repeats.
  void begin(const Settings& settings, const ModelInfo& model, std::int64_t step);

  // These never throw: a full disk is reported once, and training goes on.
  void append(const StepRecord& step);
  void append(std::int64_t step, const Evaluation& evaluation);
  void write_summary(const Summary& summary);

  void append(std::int64_t step, const std::string& tag, const Bitmap& bitmap);  // Throws as to_png() does.

 private:
  [[nodiscard]] std::filesystem::path job_file() const { return path_ / "job.toml"; }
  [[nodiscard]] std::filesystem::path job_file_copy() const { return path_ / ".job.toml"; }
  [[nodiscard]] bool has_model() const;
  [[nodiscard]] bool has_work() const;
  [[nodiscard]] InputError occupied(std::string_view by, std::string_view remedy = "") const;
  [[nodiscard]] std::optional<Layer> settings_of_work() const;
  void require_no_users_files() const;
  void keep_users_job_file() const;

  std::filesystem::path path_;
  std::filesystem::path shown_ = path_;  // As the user gave it, for messages.
  Log& log_;
  std::optional<FolderLock> lock_;
  std::optional<MetricsFile> metrics_;  // Set by begin().
  std::optional<TensorBoard> events_;
};

}  // namespace lockstep
