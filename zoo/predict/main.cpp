// The program behind `lockstep predict`.
#include <c10/core/GradMode.h>

#include <algorithm>
#include <iostream>

#include "base/console.h"
#include "base/text.h"
#include "worker/compute/compute.h"
#include "worker/hardware/cores.h"
#include "worker/hardware/gpus.h"
#include "zoo/predict/output.h"
#include "zoo/predict/run_on_disk.h"
#include "zoo/predict/vectors.h"
#include "zoo/zoo.h"

namespace lockstep {
namespace {

std::unique_ptr<Compute> make_compute(const PredictRequest& request, std::optional<HostMemory>& host_memory) {
  Settings settings{.tf32_is_named = true};  // TF32 is off, so that a GPU predicts what a CPU does.
  const CoreAllowance allowance{allowed_cores(), read_cpu_quota()};
  settings.threads = request.threads > 0 ? request.threads : fair_share(allowance, {&allowance, 1});
#ifdef LOCKSTEP_WITH_CUDA
  if (request.device != DeviceChoice::kCpu && !system_gpus()->visible().empty()) return make_cuda_compute(settings, 0);
#endif
  if (request.device == DeviceChoice::kCuda) throw InputError{"--device cuda: no GPU is visible; use --device cpu"};
  return make_cpu_compute(settings, host_memory.emplace(0));
}

// Runs the inputs through the model in batches, and writes the results in the inputs' order.
class Batcher {
 public:
  Batcher(Predictor& predictor, Compute& compute, PredictOutput& output, std::uint64_t seed)
      : predictor_(predictor), compute_(compute), output_(output), seed_(seed) {}

  void add(const PredictInput& input) {
    try {
      if (!input.fault.empty()) throw InputError{input.fault};
      batches_.push_back(compute_.upload(predictor_.read(input.value)));
      names_.push_back(input.value);
    } catch (const std::exception& error) {
      flush();
      output_.write_failure(input.value, message_of(error));
    }
    if (batches_.size() >= predictor_.max_batch_size()) flush();
  }

  void flush() {
    if (!batches_.empty()) predict(batches_, names_);
    batches_.clear();
    names_.clear();
  }

 private:
  // If a batch fails, for example for lack of memory, it is halved until the failing input stands alone.
  void predict(std::span<const Batch> batches, std::span<const std::string> names) {
    std::vector<Prediction> predictions;
    try {
      compute_.seed(seed_);
      predictions = predictor_.predict(batches);
    } catch (const std::exception& error) {
      if (batches.size() == 1) return output_.write_failure(names.front(), message_of(error));
      const std::size_t half = batches.size() / 2;
      predict(batches.first(half), names.first(half));
      return predict(batches.subspan(half), names.subspan(half));
    }
    for (std::size_t at = 0; at < names.size(); ++at) output_.write(names[at], predictions.at(at));
  }

  Predictor& predictor_;
  Compute& compute_;
  PredictOutput& output_;
  std::uint64_t seed_;
  std::vector<Batch> batches_;
  std::vector<std::string> names_;
};

int run_predict(std::span<const std::string> arguments, const BuiltInModels& models, Log& log) {
  std::vector<ModelInfo> infos;
  std::map<std::string, PredictInfo> predict_info;
  for (const BuiltInModel& model : models) {
    infos.push_back(model.training.info);
    if (model.make_predictor) predict_info[model.training.info.name] = model.predict_info;
  }
  const PredictRequest request = parse_request(arguments, predict_info);
  if (request.help) {
    std::cout << *request.help;
    return kExitFinished;
  }

  const std::unique_ptr<SavedRun> run = open_run(request.run, request.weights, infos, log);
  const std::string& name = run->settings().model;
  const BuiltInModel& model = models[std::ranges::find(infos, name, &ModelInfo::name) - infos.begin()];
  if (!model.make_predictor) throw InputError{text(name, " cannot predict; load its model.safetensors into PyTorch")};
  const PredictOptions options = options_for(name, model.predict_info, request);
  const std::vector<PredictInput> inputs =
      request.vectors.empty() ? gather_inputs(request, model.predict_info, log) : std::vector<PredictInput>{};

  std::optional<HostMemory> host_memory;
  const std::unique_ptr<Compute> compute = make_compute(request, host_memory);
  const c10::NoGradGuard no_gradients;
  const std::unique_ptr<Predictor> predictor = model.make_predictor(*run, options, compute->device());
  if (!request.vectors.empty()) {
    write_vectors(*predictor, name, request.vectors, log);
    return kExitFinished;
  }
  PredictOutput output{request, model.predict_info, inputs, log};
  Batcher batcher{*predictor, *compute, output, static_cast<std::uint64_t>(run->settings().seed)};
  for (const PredictInput& input : inputs) batcher.add(input);
  batcher.flush();

  if (output.failures() == 0) return kExitFinished;
  if (inputs.size() > 1) log.error(text(output.failures(), " of ", counted(std::ssize(inputs), "input"), " failed"));
  return kExitBadInput;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  Console console;
  try {
    return run_predict(std::vector<std::string>{argv + 1, argv + argc}, built_in_models(), console);
  } catch (const std::exception& error) {
    console.error(message_of(error));
    return dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailed;
  }
}
