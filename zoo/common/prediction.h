// What `lockstep predict` asks of a model and gets back, apart from tensors.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/settings/settings.h"

namespace lockstep {

// How a model is asked.
struct PredictInfo {
  std::string help;                     // What an input is and what comes of it, in a line.
  std::vector<std::string> extensions;  // Of the files to take from a folder: ".png". None if an input is text.
  std::string output_extension;         // ".wav", if each prediction is a file.
  std::vector<ModelOption> options;     // Flags of its own, such as "top". Models may share a name, not its type.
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
  std::string label;  // For people, where `name` is an id. May be empty.
};

// A model fills in what applies to it.
struct Prediction {
  std::vector<Candidate> top;  // The best first.
  std::optional<std::string> text;
  std::string file_contents;              // With `PredictInfo::output_extension`.
  std::map<std::string, double> figures;  // Shown with --json alone: "seconds", say.
  std::vector<std::string> warnings;      // Shown with the input's name.
};

}  // namespace lockstep
