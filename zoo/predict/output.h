// Writes predictions as they come: lines of text or JSON, and the files that some models make.
#pragma once

#include <filesystem>
#include <fstream>

#include "base/log.h"
#include "zoo/predict/inputs.h"

namespace lockstep {

class PredictOutput {
 public:
  // Throws InputError if --output will not do.
  PredictOutput(const PredictRequest& request, const PredictInfo& info, std::span<const PredictInput> inputs, Log& log);

  // One of these is called for each input, in their order. They throw if nothing more can be written.
  void write(const std::string& input, const Prediction& prediction);
  void write_failure(const std::string& input, const std::string& why);

  [[nodiscard]] std::int64_t failures() const { return failures_; }

 private:
  [[nodiscard]] std::filesystem::path next_file() const;
  void put(const std::string& lines);

  bool json_;
  std::string extension_;       // Empty unless predictions are files.
  std::filesystem::path path_;  // Of the lines, of the one file, or of the files' folder.
  bool one_file_ = false;
  std::ofstream lines_;  // If it is not open, they go to standard output.
  Log& log_;
  std::int64_t written_ = 0;
  std::int64_t failures_ = 0;
};

}  // namespace lockstep
