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
  Seconds silence{30};  // After this long without a message, either end takes the other for dead.
  Seconds start{30};    // The wait for the coordinator, and then for each further worker.
  Seconds stall{600};   // The wait for live ranks to join a collective.
};

// The settings that a worker may learn only after it has registered.
struct WorkerPolicy {
  Timeouts timeouts;
  int min_workers = 0;
  // Called on another thread if the group has ended and the worker's own thread has long failed to notice.
  std::function<void(const std::string& explanation)> on_stuck;
};

enum class CoordinatorPlace : std::uint8_t {
  kLauncher,
  kRankZero,
  kStandalone,  // The only kind that may be restarted.
};

struct ClientOptions {
  std::vector<Address> addresses;  // All of one coordinator. The first that answers is used.
  std::string token;
  std::string host;
  std::optional<RankClaim> claim;  // Without one, the coordinator assigns a rank.
  CoordinatorPlace place = CoordinatorPlace::kLauncher;
  WorkerPolicy policy;
  Tls tls;
};

class Session;

// A worker's client of the coordinator. A separate thread sends the heartbeats, so a busy rank is not taken for dead.
class CoordinatorClient final : public Bootstrap {
 public:
  // Returns once the worker is in the first group, or knows that it is late. Throws InputError if it is refused, and
  // otherwise GroupError.
  CoordinatorClient(const ClientOptions& options, Log& log);
  ~CoordinatorClient() override;  // The worker counts as failed, unless the job has ended.

  // These refer to the worker's present group, which changes only in regroup() and enter().
  [[nodiscard]] int rank() const override;
  [[nodiscard]] int size() const override;
  std::vector<std::string> all_gather(const std::string& mine) override;
  std::string broadcast(const std::string& rank_zeros) override;
  [[nodiscard]] GroupId group() const;
  [[nodiscard]] const AbortSignal& abort_signal() const;  // Raised, with the reason, when the group ends.

  [[nodiscard]] Address address() const;
  [[nodiscard]] bool lost_a_process() const;  // Whether the job ended because a process died, froze or got stuck.
  [[nodiscard]] bool survives() const;        // Whether the job goes on after a loss.
  [[nodiscard]] int min_workers() const;      // Zero if the job ends with any loss.
  [[nodiscard]] bool is_outside() const;      // Late or dismissed, and not yet let in.
  [[nodiscard]] bool is_connected() const;
  [[nodiscard]] bool newcomer_waits() const;
  [[nodiscard]] Admission admission() const;
  [[nodiscard]] std::vector<std::string> events() const;

  void set_policy(const WorkerPolicy& policy);
  void set_progress(std::int64_t step, const char* phase);  // `phase` is a string literal.
  void keep_slot();  // The slot has picked a GPU, so this worker cannot join again once another has that slot.
  [[nodiscard]] std::string await_job_config(const std::function<bool()>& give_up);
  void set_job_config(const std::string& job_config);
  void publish(const std::string& report);

  // Gives up the present group, after `error` or else between steps. Aborts its waits, so that it can be torn down.
  void quit_group(const std::optional<std::string>& error);
  [[nodiscard]] GroupChange regroup();                                    // Follows quit_group().
  [[nodiscard]] GroupChange enter(const std::function<bool()>& give_up);  // For a worker that is outside.

  void leave(ExitStatus status = kExitFinished);  // Collective.
  void fail(const std::string& why);
  void withdraw();            // This worker alone leaves, and the job goes on without it.
  void wait_for_rank_zero();  // For after a failure: a launcher may kill rank 0 while it saves if another rank exits.

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace lockstep
