// Writes predictions as they come: lines of text or JSON, and the files that some models make.
#pragma once

#include <filesystem>
#include <fstream>

#include "zoo/predict/inputs.h"

namespace lockstep {

class PredictOutput {
 public:
  // Throws InputError if --output cannot be used.
  PredictOutput(const PredictRequest& request, const PredictInfo& info, std::span<const PredictInput> inputs, Log& log);

  // Call one of these for each input, in order. They throw if the output can no longer be written.
  void write(const std::string& input, const Prediction& prediction);
  void write_failure(const std::string& input, const std::string& why);

  [[nodiscard]] std::int64_t failures() const { return failures_; }

 private:
  [[nodiscard]] std::filesystem::path next_file() const;
  void put(const std::string& lines);

  bool json_;
  std::string extension_;       // Empty unless predictions are files.
  std::filesystem::path path_;  // --output: the file of lines, the one output file, or the folder of output files.
  bool one_file_ = false;
  std::ofstream lines_;  // If this is not open, the lines go to standard output.
  Log& log_;
  std::int64_t written_ = 0;
  std::int64_t failures_ = 0;
};

}  // namespace lockstep
