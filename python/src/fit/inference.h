// Spreads `lockstep.predict` over the workers of a job. lockstep/_predict.py does the work of each.
#pragma once

#include <functional>

#include "python/src/fit/fit_command.h"
#include "worker/membership/launch.h"

namespace lockstep {

// The work goes in rounds, so that no worker waits long for the others.
struct InferenceShare {
  std::string description;  // Of the data and the model, which must be the same on all workers.
  std::int64_t rounds = 0;
  std::function<std::string(std::int64_t round)> run;
  std::function<void(const std::vector<std::string>& by_rank)> take_results;
};

using MakeInferenceShare =
    std::function<InferenceShare(const Settings&, int rank, int workers, const std::string& device)>;

// Collective. Returns the exit status, and has said why if that is not 0.
int run_inference(const FitRequest& request, Launch& launch, Log& log, const MakeInferenceShare& make_share);

}  // namespace lockstep
