#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/abort_signal.h"
#include "base/clock.h"
#include "base/log.h"
#include "collectives/bootstrap.h"
#include "coordinator/address.h"
#include "coordinator/group_change.h"
#include "coordinator/tls.h"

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

// What a worker knows only once it has read its settings, which may be after it has registered.
struct Demands {
  Timeouts timeouts;
  int min_workers = 0;
  // Called, on another thread, if the job has moved on and this worker's own thread has long failed to notice.
  std::function<void(const std::string& explanation)> on_stuck;
};

enum class CoordinatorPlace : std::uint8_t {
  kLauncher,
  kRankZero,
  kStandalone,  // The one kind that may come back.
};

struct ClientOptions {
  std::vector<Address> addresses;  // Of one coordinator. The first that answers is used.
  std::string token;
  std::string host;
  std::optional<RankClaim> claim;  // Without one, the coordinator assigns a rank.
  CoordinatorPlace place = CoordinatorPlace::kLauncher;
  Demands demands;
  Tls tls;
};

class Session;

// One worker's dealings with the coordinator. Heartbeats leave from a thread of their own, so a busy rank stays alive.
class CoordinatorClient final : public Bootstrap {
 public:
  // Returns once the worker is in the first group, or knows that it is late. Throws InputError if it is refused, and
  // otherwise GroupError.
  CoordinatorClient(const ClientOptions& options, Log& log);
  ~CoordinatorClient() override;  // The worker counts as failed, unless the job has ended.

  // These are of the group that the worker is in, which changes in `regroup` and `enter` alone.
  [[nodiscard]] int rank() const override;
  [[nodiscard]] int size() const override;
  std::vector<std::string> all_gather(const std::string& mine) override;
  std::string broadcast(const std::string& rank_zeros) override;
  [[nodiscard]] GroupId group() const;
  [[nodiscard]] const AbortSignal& abort_signal() const;  // Raised, with the explanation, when the group is no more.

  [[nodiscard]] Address address() const;
  [[nodiscard]] bool lost_a_process() const;  // Whether the job ended with one dead, frozen or stuck.
  [[nodiscard]] bool survives() const;        // Whether the job goes on after a loss.
  [[nodiscard]] int min_workers() const;      // Of the group; zero if it does not.
  [[nodiscard]] bool is_outside() const;      // Late or dismissed, and not yet let in.
  [[nodiscard]] bool in_touch() const;
  [[nodiscard]] bool newcomer_waits() const;
  [[nodiscard]] Admission admission() const;
  [[nodiscard]] std::vector<std::string> events() const;

  void set_demands(const Demands& demands);
  void set_progress(std::int64_t step, const char* phase);  // `phase` is a string literal.
  void keep_slot();  // It names a card, so this worker cannot join again once another has it.
  [[nodiscard]] std::string await_terms(const std::function<bool()>& give_up);
  void set_terms(const std::string& terms);
  void publish(const std::string& report);

  // Gives up the present group, after `error` or else at a step's edge. Its waits end, so that it can be torn down.
  void quit_group(const std::optional<std::string>& error);
  [[nodiscard]] GroupChange regroup();                                    // After that.
  [[nodiscard]] GroupChange enter(const std::function<bool()>& give_up);  // From outside.

  void leave(ExitStatus status = kExitFinished);  // Collective.
  void fail(const std::string& why);
  void withdraw();            // This worker alone, from a job that can go on without it.
  void wait_for_rank_zero();  // After a bad end, since a launcher may kill it while it saves if another exits.

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace lockstep
