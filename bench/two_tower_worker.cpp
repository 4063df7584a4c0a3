// `worker --model two-tower` with tables of a given size. --data names a file of 32-bit user and item numbers, in
// pairs. A ratings file could not do that: a table has only as many rows as the file has ids.
#include <array>
#include <filesystem>
#include <fstream>

#include "worker/job/worker.h"
#include "zoo/recommender/two_tower.h"

namespace lockstep {
namespace {

std::unique_ptr<Task> make_task(const Settings& settings, c10::Device device, Log& /*log*/) {
  const auto rows = static_cast<std::size_t>(settings.option<std::int64_t>("rows"));
  Ratings ratings{.train = std::vector<Interaction>(std::filesystem::file_size(settings.data) / sizeof(Interaction)),
                  .user_ids = std::vector<std::string>(rows),
                  .item_ids = std::vector<std::string>(rows)};
  std::ifstream{settings.data, std::ios::binary}.read(reinterpret_cast<char*>(ratings.train.data()),
                                                      std::ssize(ratings.train) * std::streamsize{sizeof(Interaction)});
  return make_two_tower(std::move(ratings), settings, device);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  lockstep::ModelEntry model{lockstep::two_tower_info(), lockstep::make_task};
  model.info.options.push_back({"rows", "The rows of each table", std::int64_t{1'000'000}});
  return lockstep::run_worker(argc, argv, std::array{model});
}
