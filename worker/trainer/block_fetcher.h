// Tells a data set which blocks this rank will soon need, so that it can fetch them while the present window trains.
#pragma once

#include "worker/plan/planner.h"
#include "worker/task/task.h"

namespace lockstep {

class BlockFetcher {
 public:
  BlockFetcher(const Dataset& data, const Planner& planner, int rank, std::int64_t last_step)
      : data_(data),
        planner_(planner),
        rank_(rank),
        last_step_(last_step),
        latest_(planner.plan().partitions.count, -1) {}

  void before_step(std::int64_t step);

 private:
  const Dataset& data_;
  const Planner& planner_;
  int rank_;
  std::int64_t last_step_;
  std::int64_t next_step_ = 0;        // The first whose blocks have not been asked for.
  std::vector<std::int64_t> latest_;  // What each partition last asked for.
};

}  // namespace lockstep
