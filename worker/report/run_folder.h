// The folder named by --out, which one job holds at a time.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "base/log.h"
#include "worker/report/bitmap.h"
#include "worker/report/folder_lock.h"
#include "worker/report/records.h"
#include "worker/settings/settings.h"

namespace lockstep {

class RunFolder {
 public:
  // Makes the folder, proves it writable and locks it. Throws InputError if it cannot, if another job holds it,
  // or if it has files of the user's that a run would replace.
  RunFolder(std::filesystem::path path, Log& log, Tenure tenure = {});
  ~RunFolder();

  // All writes go through this, as it leads nowhere once a successor has taken the folder over.
  [[nodiscard]] const std::filesystem::path& path() const;
  [[nodiscard]] bool renew(std::uint64_t term);  // False if that has happened.

  // The settings of the work that is already here, if there is any and it is of this model. Throws InputError.
  [[nodiscard]] std::optional<Settings> stored_settings(const ModelInfo& model) const;

  // Throws InputError, naming the keys, if the folder holds work (a checkpoint or a model) of other defining settings.
  void require_same_settings(const Settings& settings, const ModelInfo& model) const;

  void set_work_aside();  // Moves any work, with all that was written about it, into a new folder earlier/N.

  // Checks that, writes job.toml, and cuts metrics.jsonl and the events back to `step`, so each step appears once.
  void begin(const Settings& settings, const ModelInfo& model, std::int64_t step);

  // These never throw: a full disk is reported once, and training goes on.
  void append(const StepRecord& step);
  void append(std::int64_t step, const Evaluation& evaluation);
  void write_summary(const Summary& summary);

  void append(std::int64_t step, const std::string& tag, const Bitmap& picture);  // Throws as to_png() does.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
