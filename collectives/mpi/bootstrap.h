#pragma once

#include <memory>

#include "collectives/bootstrap.h"
#include "collectives/host_values.h"
#include "collectives/mpi/connect.h"

namespace lockstep {

// A bootstrap among all ranks that MPI started. Making one is a collective.
class MpiBootstrap final : public Bootstrap {
 public:
  explicit MpiBootstrap(MpiRuntime& runtime, Patience limits = {})
      : communicator_(connect_mpi(runtime, limits)), values_(*communicator_) {}

  [[nodiscard]] int rank() const override { return communicator_->rank(); }
  [[nodiscard]] int size() const override { return communicator_->size(); }
  std::vector<std::string> all_gather(const std::string& mine) override { return values_.all_gather(mine); }
  std::string broadcast(const std::string& rank_zeros) override { return values_.broadcast(rank_zeros, 0); }

 private:
  std::unique_ptr<Communicator> communicator_;
  HostValues values_;
};

}  // namespace lockstep
