// Turns an error on some ranks into one failure on all ranks, so that it is reported once and no rank is left waiting.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/ranks.h"
#include "collectives/host_values.h"

namespace lockstep {

struct Problem {
  ExitStatus status = kExitFailed;
  std::string message;
};

// Every rank throws the same one, and the communicator is still usable.
class AgreedFailure : public std::runtime_error {
 public:
  AgreedFailure(ExitStatus status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

// Collective. Throws AgreedFailure if any rank has a problem, with each distinct message once.
void agree_on(HostValues& host, const std::optional<Problem>& mine);

// Collective. Throws AgreedFailure, naming the ranks on each side, unless all ranks give the same value.
void require_alike(HostValues& host, const std::string& what, const std::string& mine, const std::string& remedy);

// The ranks that hold each distinct value, the most common value first.
struct RankGroup {
  std::string value;
  std::vector<int> ranks;
};
std::vector<RankGroup> group_by_value(const std::vector<std::string>& by_rank);

// Describes two or more groups, as in "rank 1 differs from that on ranks 0, 2".
std::string odd_ones_out(const std::vector<RankGroup>& groups);

}  // namespace lockstep
