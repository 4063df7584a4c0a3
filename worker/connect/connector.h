#pragma once

#include <memory>
#include <string>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "worker/launch/launcher.h"
#include "worker/settings/settings.h"

namespace lockstep {

class Gpus;
class MpiRuntime;
struct ConnectorState;

// Makes each group's communicator, over the best transport that passes the start-up test. A process needs a single one,
// as it remembers the results of earlier tests and the settings that NCCL has read.
class Connector {
 public:
  struct Request {
    const Settings& settings;
    const Gpus& gpus;
    int gpu = -1;                  // Negative for the CPU.
    std::string token;             // The job's token; may be empty.
    MpiRuntime* mpi = nullptr;     // Set if mpirun started the group.
    bool others_may_join = false;  // Whether later groups may include other hosts.
    Patience patience;
    Log& log;  // Outlives the communicator.
  };

  explicit Connector(Environment environment);
  ~Connector();

  // Call this before MPI starts: MPI reads its settings then, and some fabrics allow no new process afterwards.
  void prepare_for_mpi();

  // Collective, among two or more ranks. Ranks that passed the test together are not tested again. Throws GroupError if
  // a peer is lost or no transport works, and InputError if --transport cannot serve the group.
  [[nodiscard]] std::unique_ptr<Communicator> connect(Bootstrap& bootstrap, const Request& request);

 private:
  std::unique_ptr<ConnectorState> state_;
};

}  // namespace lockstep
