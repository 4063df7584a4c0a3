#include "worker/models/two_tower.h"

#include "base/error.h"
#include "worker/built_in/built_in.h"

namespace lockstep {
namespace {

std::unique_ptr<Task> from_files(const Settings& settings, c10::Device device, Log& log) {
  if (settings.data.empty()) throw InputError{"two-tower needs --data: a table with a user and an item in each row"};
  const RatingsColumns columns{settings.option<std::string>("user-column"),
                               settings.option<std::string>("item-column")};
  return make_two_tower(read_ratings(settings.data, settings.eval_data, columns, log), settings, device);
}

}  // namespace

void add_two_tower(BuiltInModels& models) { models.push_back({.training = {two_tower_info(), from_files}}); }

}  // namespace lockstep
