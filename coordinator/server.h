#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "coordinator/address.h"
#include "coordinator/tls.h"

namespace lockstep {

inline constexpr int kMostWorkers = 65536;

struct ServerOptions {
  Address listen = Address::loopback();
  int workers = 1;
  std::string token;    // May be empty only on loopback.
  int min_workers = 0;  // Zero uses the workers' own setting.
  Tls tls;

  // Both are called on the server's threads, one at a time, and must be quick.
  std::function<void(const std::string&)> on_report;  // A status report from a member.
  std::function<void(const std::string&)> on_event;   // A line for each change of membership.
};

struct JobOutcome {
  bool finished = false;  // Whether the workers left in agreement, as opposed to being lost.
  ExitStatus status = kExitFailed;
  std::string explanation;
};

// Serves one job's membership over gRPC, on a few threads however many workers there are.
class CoordinatorServer {
 public:
  CoordinatorServer(const ServerOptions& options, Log& log);  // Throws InputError if it cannot listen.
  ~CoordinatorServer();                                       // Gives the workers a moment to learn how the job ended.

  [[nodiscard]] int port() const;
  [[nodiscard]] std::optional<JobOutcome> outcome() const;  // None while the job goes on.
  JobOutcome wait_for_outcome();
  // Call this after the outcome: survivors of a loss ask the coordinator whether rank 0 is still saving.
  void wait_for_disconnects();

  // The rest is for a launcher. `rank` is the rank that a worker was started as, not its present one.
  [[nodiscard]] bool has_begun() const;
  [[nodiscard]] bool survives() const;  // Whether the job has begun, with --min-workers.
  [[nodiscard]] bool has_in_group(int rank) const;
  [[nodiscard]] std::vector<int> take_ranks_to_kill();   // Workers that were left out and may never exit.
  void process_ended(int rank, const std::string& how);  // `how`: "exited with status 1".

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace lockstep
