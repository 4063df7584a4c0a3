// The interface between `lockstep predict` and a model.
#pragma once

#include <optional>

#include "lockstep/trainer.h"

namespace lockstep {

// Describes a model's inputs, outputs and flags for `lockstep predict`.
struct PredictInfo {
  std::string help;                     // One line that says what an input is and what it gives.
  std::vector<std::string> extensions;  // Which files to take from a folder: ".png". Empty if inputs are text.
  std::string output_extension;         // ".wav", if each prediction is a file.
  std::vector<ModelOption> options;     // The model's own flags. Models that share a name must share its type.
};

// Every option that the model declares, by its flag's name.
struct PredictOptions {
  std::map<std::string, OptionValue> values;

  template <class T>
  [[nodiscard]] const T& get(const std::string& name) const {
    return std::get<T>(values.at(name));
  }
};

struct Candidate {
  std::string name;
  double probability = 0;
  std::string label;  // A readable title, if `name` is an id. May be empty.
};

// A model fills in the fields that apply to it.
struct Prediction {
  std::vector<Candidate> top;  // The best first.
  std::optional<std::string> text;
  std::string file_contents;              // Used if PredictInfo::output_extension is set.
  std::map<std::string, double> figures;  // Extra numbers, such as "seconds". Only --json shows them.
  std::vector<std::string> warnings;      // Shown with the input's name.
};

struct Vectors {
  std::vector<std::string> ids;
  std::int64_t width = 0;
  std::function<at::Tensor(std::int64_t first, std::int64_t count)> rows;  // One for each id. It borrows the predictor.
};

// A run's folder, as a predictor reads it. The methods throw InputError if the folder lacks what is asked for.
class SavedRun {
 public:
  virtual ~SavedRun() = default;

  [[nodiscard]] virtual const Settings& settings() const = 0;  // The paths in them may no longer exist.

  // The assets that the task's AssetSource stored.
  [[nodiscard]] virtual bool has_asset(const std::string& name) const = 0;
  [[nodiscard]] virtual const std::vector<std::string>& texts(const std::string& name) const = 0;
  [[nodiscard]] virtual at::Tensor tensor(const std::string& name) const = 0;  // On the CPU.

  // Fills every parameter and buffer, by name and shape. Tables read their rows from the file, as they need them.
  virtual void load_weights(const ModelTensors& into) const = 0;
};

// A trained model in evaluation mode. It is made and called without gradients.
class Predictor {
 public:
  virtual ~Predictor() = default;

  // Reads one input, which is a file's path or a text. An InputError fails only this input.
  [[nodiscard]] virtual Batch read(const std::string& input) const = 0;

  // One prediction for each of `inputs`, whose `tensors` are now on the model's device.
  virtual std::vector<Prediction> predict(std::span<const Batch> inputs) = 0;

  // For --vectors: tables of vectors by name, for a nearest-neighbour index. Empty if the model has none.
  [[nodiscard]] virtual std::map<std::string, Vectors> vectors() const { return {}; }

  [[nodiscard]] virtual std::size_t max_batch_size() const { return 1; }
};

}  // namespace lockstep
