#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/log.h"
#include "coordinator/address.h"

namespace lockstep {

inline constexpr int kMostWorkers = 65536;

struct ServerOptions {
  Address listen = Address::loopback();
  int workers = 1;
  std::string token;  // May be empty only on loopback.
};

struct JobOutcome {
  bool finished = false;
  std::string explanation;
  std::optional<int> silent_rank;  // It will not exit by itself.
};

// Serves one job's membership over gRPC, on a few threads however many workers there are.
class CoordinatorServer {
 public:
  CoordinatorServer(const ServerOptions& options, Log& log);  // Throws InputError if it cannot listen.
  ~CoordinatorServer();                                       // Gives the workers a moment to hear how the job ended.

  [[nodiscard]] int port() const;
  [[nodiscard]] std::optional<JobOutcome> outcome() const;  // None while the job goes on.
  JobOutcome wait_for_outcome();

  // For a launcher, so that the others need not wait for a rank that will never register. `how`: "exited with status
  // 1".
  void process_ended(int rank, const std::string& how);

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace lockstep
