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

  [[nodiscard]] bool launcher_has_coordinator() const;
  void join_launchers_coordinator(Log& log);  // Once; later calls do nothing.
  Bootstrap* meet_at_store(Seconds timeout);  // Null if the launcher offers none.
  void give_up_on_mpi();                      // Some rank will never finalize MPI, so this one must not wait for it.

  Environment environment;
  LaunchOptions options;
  Launcher launcher;
  // An error in the launcher's variables or in MPI, kept until there is a log.
  std::optional<std::string> startup_error;
  bool speaks = true;
  bool left_cleanly = false;
  bool launchers_coordinator_taken = false;  // A Member has taken it over.
  SilentLog silent_log;
  Connector connector{environment};

  std::unique_ptr<MpiRuntime> mpi;  // Null unless MPI joins several ranks.
  std::string why_no_mpi;           // Set if the launcher offers MPI but it cannot be used.
  AbortSignal exit_barrier_abort;
  std::unique_ptr<MpiBootstrap> exit_barrier;
  // Connected to the coordinator of `lockstep run`. A Member takes it over, unless several jobs follow each other.
  std::unique_ptr<CoordinatorClient> client;
  std::unique_ptr<Bootstrap> store;

 private:
  void start_mpi();
  void wait_briefly_for_all_ranks();
};

}  // namespace lockstep
