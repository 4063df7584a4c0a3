#pragma once

#include <array>

#include "worker/trainer/replica.h"

namespace lockstep {

// Checks that a script's callbacks changed all ranks alike. If they changed nothing, it adds no collective.
class CallbackCheck {
 public:
  using Votes = std::array<std::int64_t, 3>;

  explicit CallbackCheck(Replica& replica) : replica_(replica) {}

  void before();
  Votes after();  // For the caller to sum over the ranks.

  // Collective, with the sums of all ranks' votes. Throws AgreedFailure, naming the ranks and what they differ in.
  void require_alike(const Votes& sums, HostValues& host, int ranks) const;

 private:
  Replica& replica_;
  std::vector<std::size_t> changed_;  // Indices for WeightWatch::tensor().
  std::set<std::string> switches_;
  std::vector<std::string> switched_;  // The lines that the callbacks added to switches_ or removed from it.
};

}  // namespace lockstep
