#pragma once

#include <array>

#include "worker/trainer/replica.h"

namespace lockstep {

// Whether a script's callbacks have left all ranks alike. In the usual case that costs no collective of its own.
class CallbackCheck {
 public:
  using Votes = std::array<std::int64_t, 3>;

  explicit CallbackCheck(Replica& replica) : replica_(replica) {}

  void before();
  Votes after();

  // Collective, with the sums of all ranks' votes. Throws AgreedFailure, naming the ranks and what they differ in.
  void require_alike(const Votes& sums, HostValues& host, int ranks) const;

 private:
  Replica& replica_;
  std::vector<std::size_t> changed_;
  std::set<std::string> switches_;
  std::string switched_;  // Those that the callbacks have added or removed.
};

}  // namespace lockstep
