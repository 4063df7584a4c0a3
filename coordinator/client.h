#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/abort_signal.h"
#include "base/clock.h"
#include "base/log.h"
#include "collectives/bootstrap.h"
#include "coordinator/address.h"

namespace lockstep {

struct RankClaim {
  int rank = 0;
  int size = 1;
};

struct Timeouts {
  Seconds silence{30};  // After this long without a word, either end takes the other for dead.
  Seconds start{30};    // The wait for the coordinator, and then for each further worker.
  Seconds stall{600};   // The wait for live ranks to join a collective.
};

struct ClientOptions {
  std::vector<Address> addresses;  // Of one coordinator. The first that answers is used.
  std::string token;
  std::string host;
  std::optional<RankClaim> claim;  // Without one, the coordinator assigns a rank.
  bool hosted_by_rank_zero = false;
  Timeouts timeouts;
};

// One worker's dealings with the coordinator. Heartbeats leave from a thread of their own, so a busy rank stays alive.
class CoordinatorClient final : public Bootstrap {
 public:
  // Returns once all ranks have registered. Throws InputError if this one is refused, and otherwise GroupError.
  CoordinatorClient(const ClientOptions& options, Log& log);
  ~CoordinatorClient() override;  // Fails the job, unless it has ended.

  [[nodiscard]] int rank() const override;
  [[nodiscard]] int size() const override;
  std::vector<std::string> all_gather(const std::string& mine) override;
  std::string broadcast(const std::string& rank_zeros) override;

  [[nodiscard]] const Address& address() const;
  [[nodiscard]] const AbortSignal& abort_signal() const;  // Raised, with the explanation, when the job ends badly.
  [[nodiscard]] bool lost_a_process() const;              // Whether it ended with one dead, frozen or stuck.

  void set_timeouts(const Timeouts& timeouts);
  void set_progress(std::int64_t step, const char* phase);  // `phase` is a string literal.

  void leave();  // Collective. Throws GroupError.
  void fail(const std::string& why);
  [[nodiscard]] std::string explain(const std::string& error);  // Ends the job, if it has not ended.

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
