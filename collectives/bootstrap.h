#pragma once

#include <string>
#include <vector>

namespace lockstep {

// The slow side channel over which ranks exchange addresses and ids before they have a communicator. Calls are
// collective, and throw GroupError.
class Bootstrap {
 public:
  virtual ~Bootstrap() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  virtual std::vector<std::string> all_gather(const std::string& mine) = 0;  // By rank.
  virtual std::string broadcast(const std::string& rank_zeros) = 0;
};

}  // namespace lockstep
