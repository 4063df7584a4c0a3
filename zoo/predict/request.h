// The command line of `lockstep predict`.
#pragma once

#include "zoo/common/predictor.h"

namespace lockstep {

struct PredictRequest {
  std::string run;
  std::vector<std::string> inputs;
  std::string vectors;  // A folder.
  std::string encoding;
  std::string list;
  std::string output;
  std::string weights;
  bool json = false;
  DeviceChoice device = DeviceChoice::kAuto;
  std::int64_t threads = 0;                        // Zero means one for each core.
  std::map<std::string, std::string> model_flags;  // Unparsed, because the model is not known yet.
  std::optional<std::string> help;                 // If set, the program prints this and exits.
};

// These throw InputError. `models` is keyed by the model's name.
PredictRequest parse_request(std::span<const std::string> arguments, const std::map<std::string, PredictInfo>& models);
PredictOptions options_for(const std::string& model, const PredictInfo& info, const PredictRequest& request);

}  // namespace lockstep
