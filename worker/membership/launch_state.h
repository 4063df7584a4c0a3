// What Launch and Member share. Private to this folder.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "collectives/mpi/bootstrap.h"
#include "coordinator/client.h"
#include "worker/connect/connector.h"
#include "worker/launch/launcher.h"
#include "worker/membership/launch.h"

namespace lockstep {

struct Launch::State {
  State(Environment variables, LaunchOptions chosen);
  ~State();

  [[nodiscard]] std::string variable(const char* name) const;  // Empty if it is not set.
  [[nodiscard]] bool launcher_has_coordinator() const;
  void join_launchers_coordinator(Log& log);  // Once; later calls do nothing.
  Bootstrap* meet_at_store(Seconds timeout);  // Null if the launcher offers none.
  void give_up_on_mpi();                      // Some rank will never reach its end, so none is waited for.

  Environment environment;
  LaunchOptions options;
  Launcher launcher;
  std::optional<std::string> flaw;  // In the launcher's variables or in MPI. Reported once there is a log.
  bool speaks = true;
  bool left_well = false;
  bool launchers_coordinator_is_spent = false;  // A Member has taken it over.
  SilentLog silence;
  Connector connector{environment};

  std::unique_ptr<MpiRuntime> mpi;  // Only with several ranks.
  std::string why_no_mpi;           // If the launcher offers MPI, and it cannot be used.
  AbortSignal farewell_overdue;
  std::unique_ptr<MpiBootstrap> farewell;
  std::unique_ptr<CoordinatorClient> client;  // Until a Member takes it over, unless there are several jobs.
  std::unique_ptr<Bootstrap> store;

 private:
  void start_mpi();
  void wait_briefly_for_all_ranks();
};

}  // namespace lockstep
