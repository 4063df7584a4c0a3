#pragma once

#include "zoo/predict/request.h"

namespace lockstep {

struct PredictInput {
  std::string value;
  std::string fault;  // If it is already known to be of no use.
};

// Those of the command line and then those of --list, with each folder replaced by its files. Throws InputError if
// there are none.
std::vector<PredictInput> gather_inputs(const PredictRequest& request, const PredictInfo& info);

}  // namespace lockstep
