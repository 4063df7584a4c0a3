#include "worker/trainer/placement.h"

#include <set>

#include "base/error.h"
#include "base/text.h"
#include "worker/state/optimizer_state.h"
#include "worker/state/saved_table.h"
#include "worker/trainer/tensor_layout.h"

namespace lockstep {
namespace {

struct StateBytes {
  double replicated = 0;  // Whatever --shard says.
  double of_optimizer = 0;
  double of_tables = 0;

  [[nodiscard]] double on_each(Sharding what, std::int64_t copies, int workers) const {
    const double share = std::min(1.0, static_cast<double>(copies) / workers);
    return replicated + (of_optimizer * (shards_optimizer(what) ? share : 1)) +
           (of_tables * (shards_tables(what) ? share : 1));
  }
};

StateBytes measure(const ModelTensors& tensors, const Settings& settings, bool has_built_in_optimizer) {
  const bool is_rowwise = settings.optimizer == Optimizer::kRowwiseAdagrad;
  const double floats = (has_first_moment(settings, settings.optimizer) ? 1 : 0) +
                        (has_second_moment(settings.optimizer) ? 1 : 0) + (settings.ema > 0 ? 1 : 0);
  const double floats_of_rows = floats - (is_rowwise ? 1 : 0);
  StateBytes bytes;
  for (TensorSet seen; const Parameter& each : tensors.parameters) {
    if (!each.tensor.defined() || !seen.insert(each.tensor.unsafeGetTensorImpl()).second) continue;
    const double float_bytes = static_cast<double>(each.tensor.numel()) * sizeof(float);
    bytes.replicated += static_cast<double>(each.tensor.nbytes());
    if (!each.tensor.requires_grad()) continue;
    const double state =
        float_bytes * ((each.table ? floats_of_rows : floats) + (each.tensor.scalar_type() == at::kFloat ? 0 : 1));
    (each.table || !has_built_in_optimizer ? bytes.replicated : bytes.of_optimizer) += state;
    if (!each.table) bytes.replicated += float_bytes * (settings.exact ? 3 : 1);  // The gradient's sums.
  }
  for (const Table* table : tensors.tables) {
    bytes.of_tables +=
        static_cast<double>(table->options().rows * table->options().width) * sizeof(float) * (1 + floats_of_rows);
  }
  return bytes;
}

}  // namespace

ModelTensors place_tables(ModelTensors tensors, const Settings& settings, c10::Device device) {
  if (settings.shard == Sharding::kTables && tensors.tables.empty()) {
    throw InputError{
        "--shard tables has nothing to split, as the model has no Table. An embedding that is a parameter "
        "stays whole on every worker: put a lockstep.Table, or C++'s Table, in its place."};
  }
  std::set<std::string> names;
  for (const Parameter& each : tensors.parameters) names.insert(each.name);
  for (const ModelBuffer& each : tensors.buffers) names.insert(each.name);
  std::erase_if(tensors.tables, [&](Table* table) {
    const std::string weights = table->weight_name();
    for (const std::string& name : {weights, ids_name(weights), first_values_name(weights)}) {
      if (!names.insert(name).second) throw InputError{text("the model has two tensors named ", in_quotes(name))};
    }
    table->seed(static_cast<std::uint64_t>(settings.seed));
    if (table->options().rows == 0 || shards_tables(settings.shard)) return false;
    tensors.parameters.push_back({.name = weights, .tensor = table->make_whole(device), .table = true});
    return true;
  });
  return tensors;
}

std::string advise_on_sharding(const ModelTensors& tensors, const Settings& settings, int workers,
                               bool has_built_in_optimizer) {
  constexpr int kMostWorkers = 1024;
  constexpr double kLeftForPasses = 0.1;
  const StateBytes bytes = measure(tensors, settings, has_built_in_optimizer);
  const double now = bytes.on_each(settings.shard, settings.copies, workers);
  // Without a limit, all that is known is that the present size is too much.
  const double most =
      (1 - kLeftForPasses) * (settings.memory_limit > 0 ? static_cast<double>(settings.memory_limit) : now);
  if (now <= most) return "";
  const auto size = [](double count) { return byte_size(static_cast<std::uint64_t>(count)); };
  for (int enough = workers; enough <= kMostWorkers; enough += 1 + (enough / 16)) {
    for (std::int64_t copies = settings.copies; copies >= 1; --copies) {
      for (const Sharding what : {Sharding::kTables, Sharding::kOptimizer, Sharding::kAll}) {
        if (bytes.on_each(what, copies, enough) > most) continue;
        return text(" The model's state takes ", size(now), " on each worker; with --shard ",
                    kShardingNames.at(static_cast<std::size_t>(what)), copies == 1 ? " --copies 1" : "",
                    enough > workers ? text(" on ", enough, " workers") : "", " it would take ",
                    size(bytes.on_each(what, copies, enough)), ".");
      }
    }
  }
  return "";
}

}  // namespace lockstep
