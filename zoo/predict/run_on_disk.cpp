#include "zoo/predict/run_on_disk.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/settings/job_file.h"
#include "worker/state/asset_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/saved_table.h"
#include "worker/state/saved_weights.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Settings settings_in(const fs::path& folder, std::span<const ModelInfo> models) {
  // Users edit job.toml to run the job again. The hidden copy has the settings that the weights were trained with.
  const fs::path job_file = folder / (is_present(folder / ".job.toml") ? ".job.toml" : "job.toml");
  if (!is_present(job_file)) {
    throw InputError{text(named(folder), is_present(folder) ? " is not a folder with a job.toml" : " does not exist",
                          ". The first argument is the folder that the run's --out named")};
  }
  const Layer layer = read_job_file(job_file);
  const auto model = std::ranges::find(layer.assignments, "model", &Assignment::key);
  if (model != layer.assignments.end() && std::ranges::count(models, model->value, &ModelInfo::name) == 0) {
    throw InputError{text(named(folder), " holds a run of ", in_quotes(model->value),
                          ", which is not a built-in model. Load its model.safetensors into your own")};
  }
  return apply_layers({&layer, 1}, models).settings;
}

// A finished run that was given more steps still has its earlier model.safetensors.
bool goes_past_its_model(const Checkpoint& newest) {
  if (newest.path.stem() == "best") return false;  // `best` is the newest only if the others were deleted.
  const at::Tensor finished_at = view_of(newest.file.find("run/finished_at"), {});
  return finished_at.defined() && finished_at.item<std::int64_t>() != newest.step;
}

Checkpoint last_weights(const fs::path& folder, Log& log) {
  const fs::path model = folder / "model.safetensors";
  std::optional<Checkpoint> newest;
  try {
    newest = CheckpointStore{folder / "checkpoints", 1, log}.newest();
  } catch (const InputError&) {
    if (!is_present(model)) throw;
  }
  if (is_present(model) && !(newest && goes_past_its_model(*newest))) return open_weights(model);
  if (!newest) throw InputError{text(named(folder), " has neither a model.safetensors nor a checkpoint yet")};
  log.warn(text("the run in ", named(folder), " is not finished; using its checkpoint of step ", newest->step));
  return std::move(*newest);
}

Checkpoint chosen_weights(const fs::path& folder, const std::string& weights, Log& log) {
  if (weights.empty()) return last_weights(folder, log);
  if (weights != "best") return open_weights(weights);
  const fs::path best = folder / "checkpoints" / "best.safetensors";
  if (!is_present(best)) {
    throw InputError{text("there is no ", named(best), "; a run writes it once it has been evaluated")};
  }
  return open_checkpoint(best);
}

class RunOnDisk final : public SavedRun {
 public:
  RunOnDisk(const fs::path& folder, const std::string& weights, std::span<const ModelInfo> models, Log& log)
      : folder_(folder),
        settings_(settings_in(folder, models)),
        weights_(std::make_shared<const Checkpoint>(chosen_weights(folder, weights, log))),
        assets_(read_assets(folder)) {}

  [[nodiscard]] const Settings& settings() const override { return settings_; }

  [[nodiscard]] bool has_asset(const std::string& name) const override {
    return assets_.texts.contains(name) || assets_.tensors.contains(name);
  }

  [[nodiscard]] const std::vector<std::string>& texts(const std::string& name) const override {
    if (!assets_.texts.contains(name)) throw lacking(name, "assets.json");
    return assets_.texts.at(name);
  }

  [[nodiscard]] at::Tensor tensor(const std::string& name) const override {
    if (!assets_.tensors.contains(name)) throw lacking(name, "assets.safetensors");
    return assets_.tensors.at(name);
  }

  void load_weights(const ModelTensors& into) const override {
    std::set<const c10::TensorImpl*> filled;  // A checkpoint has tied weights once.
    const auto fill = [&](const std::string& name, const at::Tensor& tensor) {
      if (!tensor.defined() || !filled.insert(tensor.unsafeGetTensorImpl()).second) return;
      const at::Tensor stored = saved_weights(*weights_, name, tensor.sizes());
      if (!stored.defined()) throw lacking_weights(name, tensor.sizes());
      tensor.variable_data().copy_(stored);
    };
    for (const Parameter& parameter : into.parameters) fill(parameter.name, parameter.tensor);
    for (const ModelBuffer& buffer : into.buffers) fill(buffer.name, buffer.tensor);
    for (Table* table : into.tables) {
      const Table::Options& options = table->options();
      const std::shared_ptr<SavedTable> saved = SavedTable::in(weights_, table->weight_name());
      if (!saved || saved->vocabulary() != options.rows || saved->width() != options.width)
        throw lacking_weights(table->weight_name(), {options.rows, options.width});
      table->read_from(saved);
    }
  }

 private:
  [[nodiscard]] InputError lacking_weights(const std::string& name, at::IntArrayRef shape) const {
    return InputError{text("the weights have no ", in_quotes(name), " of shape ", shape,
                           ", so they do not belong with the settings and assets in ", named(folder_))};
  }

  [[nodiscard]] InputError lacking(const std::string& name, std::string_view file) const {
    return InputError{text("the model needs ", in_quotes(name), " from ", named(folder_ / file),
                           ". Copy that file too, or run the training command again: if the last checkpoint is ",
                           "there, it writes the file, and trains a finished run no further")};
  }

  fs::path folder_;
  Settings settings_;
  std::shared_ptr<const Checkpoint> weights_;
  Assets assets_;
};

}  // namespace

std::unique_ptr<SavedRun> open_run(const fs::path& folder, const std::string& weights,
                                   std::span<const ModelInfo> models, Log& log) {
  return std::make_unique<RunOnDisk>(folder, weights, models, log);
}

}  // namespace lockstep
