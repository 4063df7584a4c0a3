// Top-k items from a two-tower run, for a user or for a history of items.
#pragma once

#include <memory>

#include "zoo/common/predictor.h"

namespace lockstep {

PredictInfo recommender_info();
std::unique_ptr<Predictor> make_recommender(const SavedRun& run, const PredictOptions& options, c10::Device device);

}  // namespace lockstep
