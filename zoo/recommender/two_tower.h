// A retrieval model: a user's vector should score their own item above the other items of the global batch.
#pragma once

#include <memory>

#include "worker/settings/settings.h"
#include "worker/task/task.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

ModelInfo two_tower_info();
std::unique_ptr<Task> make_two_tower(Ratings ratings, const Settings& settings, c10::Device device);

}  // namespace lockstep
