#include <array>

#include "base/error.h"
#include "worker/job/worker.h"
#include "worker/models/cifar_cnn.h"
#include "worker/models/two_tower.h"

namespace lockstep {
namespace {

std::unique_ptr<Task> cifar_cnn_from_files(const Settings& settings, c10::Device device, Log& /*log*/) {
  return make_cifar_cnn(read_image_sets(settings.data, settings.eval_data), settings, device);
}

std::unique_ptr<Task> two_tower_from_files(const Settings& settings, c10::Device device, Log& log) {
  if (settings.data.empty()) throw InputError{"two-tower needs --data: a table with a user and an item in each row"};
  const RatingsColumns columns{settings.option<std::string>("user-column"),
                               settings.option<std::string>("item-column")};
  return make_two_tower(read_ratings(settings.data, settings.eval_data, columns, log), settings, device);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  const std::array models{ModelEntry{cifar_cnn_info(), cifar_cnn_from_files},
                          ModelEntry{two_tower_info(), two_tower_from_files}};
  return run_worker(argc, argv, models);
}
