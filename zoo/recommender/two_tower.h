// A retrieval model: a user's vector should score their own item above the other items of the global batch.
#pragma once

#include "lockstep/trainer.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

ModelInfo two_tower_info();
std::unique_ptr<Task> make_two_tower(Ratings ratings, const Settings& settings, c10::Device device);
std::unique_ptr<Task> make_two_tower_from_files(const Settings& settings, c10::Device device, Log& log);

}  // namespace lockstep
