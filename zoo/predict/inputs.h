#pragma once

#include "zoo/predict/request.h"

namespace lockstep {

struct PredictInput {
  std::string value;
  std::string fault;  // Why the input cannot be used, if that is already known.
};

// Returns the inputs of the command line and then those of --list, with each folder replaced by its files. Throws
// InputError if there are none.
std::vector<PredictInput> gather_inputs(const PredictRequest& request, const PredictInfo& info, Log& log);

}  // namespace lockstep
