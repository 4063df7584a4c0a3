#include "worker/run/run_files.h"

#include <iomanip>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/settings/values.h"
#include "worker/shards/shard_files.h"
#include "worker/state/asset_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/initial_weights.h"
#include "worker/state/restore.h"
#include "worker/state/saved_weights.h"
#include "worker/state/tensor_files.h"

namespace lockstep {
namespace {

constexpr std::string_view kModelFile = "model.safetensors";
constexpr const char* kOpenStepKey = "open_step";  // The record of a step whose callbacks have yet to run.
constexpr const char* kTableKey = "table.";
constexpr double kPrepareSeconds = 10;     // How long before a timed save its staging memory is mapped.
constexpr double kKeepMemorySeconds = 60;  // Saves further apart than this free the staging memory in between.

std::string value_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found != metadata.end() ? found->second : "";
}

std::string length_of(const Settings& settings) {
  return settings.steps > 0 ? text("--steps ", settings.steps) : text("--epochs ", settings.epochs);
}

std::string spell_record(const StepRecord& step) {
  return text(std::setprecision(17), step.step, " ", step.epoch, " ", step.loss, " ", step.lr, " ", step.samples, " ",
              step.grad_norm);
}

StepRecord read_record(const std::string& spelled) {
  StepRecord step;
  std::istringstream{spelled} >> step.step >> step.epoch >> step.loss >> step.lr >> step.samples >> step.grad_norm;
  return step;
}

Metadata describe(Replica& replica) {
  Metadata metadata{{"data", describe_data(&replica.task.train_data())},
                    {"eval_data", describe_evaluation_data(replica.task)},
                    {"hardware", hardware_and_build(replica.compute)}};
  if (replica.interfaces.script != nullptr) metadata["code"] = replica.interfaces.script->code();
  if (replica.settings.watch != Settings{}.watch) metadata["watch"] = replica.settings.watch;
  if (replica.settings.ema > 0) metadata[kEmaKey] = spell_number(replica.settings.ema);
  if (!replica.shards) return metadata;
  for (const TableShards& each : replica.shards->tables())
    metadata[kTableKey + each.table().options().name] = each.recipe();
  return metadata;
}

}  // namespace

std::string describe_data(const Dataset* data) {
  if (data == nullptr) return "none";
  return text(data->stream() != nullptr ? "a stream" : counted(data->size(), "sample"), " (fingerprint ", std::hex,
              data->fingerprint(), ")");
}

std::string describe_evaluation_data(const Task& task) {
  std::vector<std::string> sets;
  for (const auto& [name, data] : task.evaluation_sets()) {
    sets.push_back((name.empty() ? "" : in_quotes(name) + " of ") + describe_data(data));
  }
  return sets.empty() ? describe_data(task.eval_data()) : joined(sets);
}

RunFiles::RunFiles(RunFolder& folder, const Settings& to_store, const ModelInfo& model, Replica& replica, Log& log)
    : folder_(folder),
      to_store_(to_store),
      model_(model),
      replica_(replica),
      log_(log),
      metadata_(describe(replica)),
      store_(folder.path() / "checkpoints", replica.settings.keep_checkpoints, log),
      checkpointer_(store_, replica.registry, replica.compute, replica.settings.memory_limit, metadata_, log) {}

RunNotes RunFiles::start_from(const std::optional<Checkpoint>& newest, std::int64_t last_step, bool fresh) {
  if (newest) {
    folder_.require_same_settings(to_store_, model_);
    resume(*newest);
    require_resumable(last_step);
  } else if (!replica_.settings.init.empty()) {
    InitialWeights{replica_.interfaces.assets, replica_.settings.init, log_}.load(replica_.model.state_dict(),
                                                                                  replica_.model.sharded_tables());
    for (const auto& [name, tensor] : replica_.model.distinct()) replica_.model.masters().follow_write(tensor);
    replica_.updater->restart_averages();
  }
  if (fresh) folder_.set_work_aside();
  // Last, so that a start that is refused changes nothing in the folder.
  folder_.begin(to_store_, model_, replica_.counters.step);
  write_assets(replica_.interfaces.assets, folder_.path());
  saved_step_ = appended_step_ = replica_.counters.step;
  return {.last_step = read_record(newest ? value_of(newest->file.metadata(), kOpenStepKey) : "")};
}

// The last writer may or may not have written the current step's metrics, so they are cut off and written again.
void RunFiles::take_over(const RunNotes& notes) {
  const std::int64_t step = replica_.counters.step;
  const bool would_seem_a_new_run = step == 1 && has_model();
  appended_step_ = step > 0 && notes.last_step.step == step && !would_seem_a_new_run ? step - 1 : step;
  folder_.begin(to_store_, model_, appended_step_);
  if (!has_assets(folder_.path())) write_assets(replica_.interfaces.assets, folder_.path());
  saved_step_ = latest_checkpoint_step(folder_.path() / "checkpoints");
  catch_up(notes);
}

void RunFiles::catch_up(const RunNotes& notes) {
  const Counters& counters = replica_.counters;
  last_step_ = notes.last_step;
  if (notes.last_step.step == counters.step) append(notes.last_step);
  if (notes.evaluation && counters.evaluated_at == counters.step) folder_.append(counters.step, *notes.evaluation);
}

void RunFiles::append(const StepRecord& record) {
  if (record.step <= appended_step_) return;
  folder_.append(record);
  appended_step_ = record.step;
}

void RunFiles::resume(const Checkpoint& checkpoint) {
  const Metadata& stored = checkpoint.file.metadata();
  if (value_of(stored, "data") != metadata_["data"]) {
    throw InputError{text(in_quotes(to_store_.out), " holds a run on other data: ", in_quotes(value_of(stored, "data")),
                          ", and now ", metadata_["data"], ". Choose another --out; --init takes over its weights.")};
  }
  if (replica_.settings.exact && value_of(stored, "hardware") != metadata_["hardware"]) {
    log_.warn(text("this run began on ", in_quotes(value_of(stored, "hardware")), " and goes on on ",
                   metadata_["hardware"], ", so its last bits may differ from an unbroken run's"));
  }
  for (const auto& [key, recipe] : metadata_) {
    if (!key.starts_with(kTableKey) || !stored.contains(key) || stored.at(key) == recipe) continue;
    throw InputError{text(in_quotes(to_store_.out), " holds a run whose ", in_quotes(key), " had ",
                          in_quotes(stored.at(key)), ", and now has ", recipe,
                          ". Choose another --out; --init takes over its weights.")};
  }
  std::set<std::string> trained;
  for (const TensorBytes& tensor : checkpoint.file.tensors()) {
    if (tensor.name.starts_with(Registry::kUpdatesPrefix))
      trained.insert(tensor.name.substr(Registry::kUpdatesPrefix.size()));
  }
  if (!std::ranges::includes(trained, replica_.model.thawed())) {
    throw std::runtime_error{text("a parameter was unfrozen after the checkpoint of step ", checkpoint.step,
                                  ", which only a new start can undo. Run the same command again.")};
  }
  replica_.thaw(trained);
  restore(replica_.registry, checkpoint);
  if (!checkpoint.shards.empty()) {  // A rescue may have saved an owner's masters from before a callback.
    for (const auto& [name, tensor] : replica_.model.distinct()) replica_.model.masters().follow_write(tensor);
  }
  if (const std::string code = value_of(stored, "code"); !code.empty() && code != value_of(metadata_, "code")) {
    log_.warn(text("THE MODEL OR ITS LOSS HAS BEEN EDITED since ", in_quotes(to_store_.out),
                   " was trained, and yet its weights are ",
                   "loaded.\n  To start anew, give fresh=True or another `out`. The old run is kept either way."));
  }
  const bool watches_another = value_of(stored, "watch") != value_of(metadata_, "watch");
  if (watches_another || value_of(stored, "eval_data") != metadata_["eval_data"]) {
    log_.warn(text(watches_another ? "--watch" : "the evaluation data",
                   " has changed, so the search for the best checkpoint and --patience start over"));
    replica_.counters.best_loss = Counters{}.best_loss;
    replica_.counters.evaluations_since_best = 0;
  }
}

void RunFiles::require_resumable(std::int64_t last_step) const {
  const Counters& counters = replica_.counters;
  if (counters.finished_at == counters.step) return;
  if (has_model() && latest_checkpoint_step(folder_.path() / "checkpoints") == 0) {
    throw InputError{text(in_quotes(to_store_.out), " holds a trained model, and only the earlier checkpoint of step ",
                          counters.step, ". Choose another --out; --init starts from the weights of either.")};
  }
  const std::optional<Settings> stored = folder_.stored_settings(model_);
  const std::string before = stored ? length_of(*stored) : length_of(to_store_);
  if (last_step > 0 && last_step < counters.step) {
    throw InputError{text("the run in ", in_quotes(to_store_.out), " has made ", counted(counters.step, "step"),
                          ", and ", length_of(to_store_), " ends it at ", last_step, ". Give ", before,
                          " to continue it, or --steps ", counters.step, " to finish it as it is.")};
  }
  if (before != length_of(to_store_)) {
    log_.warn(text("this run had ", before, " and now has ", length_of(to_store_), ", which its schedule then spans"));
  }
}

bool RunFiles::has_model() const { return std::filesystem::exists(folder_.path() / kModelFile); }

void RunFiles::save_if_due(bool best) {
  const Settings& settings = replica_.settings;
  const std::int64_t step = replica_.counters.step;
  const bool by_steps = settings.checkpoint_every > 0;
  const double seconds_left = settings.checkpoint_seconds - since_save_.seconds();
  // A disk slower than the timer delays the save, not the training.
  const bool due = by_steps ? step % settings.checkpoint_every == 0 : seconds_left <= 0 && !checkpointer_.busy();
  if (!best && (!due || step == saved_step_)) {
    if (by_steps || seconds_left < kPrepareSeconds) expect_a_save();
    return;
  }
  replica_.clock.enter(Phase::kSaving);
  const bool often = by_steps || settings.checkpoint_seconds < kKeepMemorySeconds;
  checkpointer_.save_in_background(step, best,
                                   often ? Checkpointer::Then::kKeepMemory : Checkpointer::Then::kFreeMemory);
  saved_step_ = step;
  since_save_.lap();
  replica_.clock.enter(Phase::kOther);
}

void RunFiles::expect_a_save() { checkpointer_.prepare(); }

bool RunFiles::is_whole() const {
  return folder_.is_whole() && (replica_.interfaces.assets == nullptr || has_assets(folder_.path()));
}

void RunFiles::save_now(bool best) {
  Metadata more;
  if (replica_.shards) {
    open_shard_files(shard_folder(*replica_.shards));  // Throws unless all are there.
    more[kShardsKey] = shard_folder(*replica_.shards).filename();
  }
  if (replica_.step_is_open) more[kOpenStepKey] = spell_record(last_step_);
  checkpointer_.save_now(replica_.counters.step, best, replica_.whole_entries(), std::move(more));
  saved_step_ = replica_.counters.step;
  since_save_.lap();
}

void RunFiles::save_after_failure(bool best) {
  if (replica_.counters.step == saved_step_) return;
  try {
    save_now(best);
    log_save_after_failure(std::nullopt);
  } catch (const std::exception& error) {
    log_save_after_failure(message_of(error));
  }
}

void RunFiles::log_save_after_failure(const std::optional<std::string>& why_not) {
  const std::int64_t step = replica_.counters.step;
  why_not ? log_.warn(text("step ", step, " could not be saved: ", *why_not))
          : log_.info(text("Saved step ", step, ", from which the same command continues."));
}

// A run is finished once it has both a model and a checkpoint that says so. A kill must leave neither that checkpoint
// beside an earlier model, nor a model without any checkpoint.
void RunFiles::write_finished_run(const Summary& summary, bool best) {
  const auto write_results = [&] {
    folder_.write_summary(summary);
    write_model();
  };
  const auto save = [&] {
    replica_.counters.finished_at = replica_.counters.step;
    save_now(best);
  };
  const auto require_whole = [&] {
    const std::filesystem::path& path = folder_.path();
    if (is_whole() && has_model() && is_present(path / "summary.json") && has_checkpoints(path / "checkpoints")) return;
    throw std::runtime_error{text(in_quotes(to_store_.out),
                                  " is not whole: a file of the run could not be written, or ",
                                  "was deleted as the run ended. Run the same command again.")};
  };
  if (has_model()) {
    write_results();
    save();
    return require_whole();
  }
  try {
    save();
  } catch (const std::system_error&) {
    write_model();  // It is smaller, and may still fit.
    throw;
  }
  write_results();
  require_whole();
}

void RunFiles::write_model() {
  const AveragedWeights averaged{replica_.averages(), replica_.model};
  const TensorsAsBytes in_memory{replica_.model.state_dict()};
  std::vector<TensorBytes> tensors{in_memory.bytes().begin(), in_memory.bytes().end()};

  // Sharded tables stream from the files of the last checkpoint.
  std::optional<Checkpoint> saved;
  std::vector<std::shared_ptr<SavedTable>> tables;
  for (const Table* table : replica_.model.sharded_tables()) {
    if (!saved) {
      const std::filesystem::path folder = shard_folder(*replica_.shards);
      verify_all_shards(saved.emplace(
          Checkpoint{.file = SafetensorsFile{shard_file_path(folder, 0)}, .shards = open_shard_files(folder)}));
    }
    tables.push_back(SavedTable::in(*saved, table->weight_name()));
    std::ranges::move(tables.back()->streamed_as(table->weight_name()), std::back_inserter(tensors));
  }
  // PyTorch's tools look for "format". No other metadata is stored, so the file's hash depends on the weights alone.
  write_safetensors(folder_.path() / kModelFile, tensors, {{"format", "pt"}});
}

}  // namespace lockstep
