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
struct ConnectorMemory;

// Makes each group's communicator, in the best way that passes the start-up test. A process has one, as it remembers
// what was proved, and the settings to which NCCL is bound.
class Connector {
 public:
  struct Request {
    const Settings& settings;
    const Gpus& gpus;
    int gpu = -1;                  // Negative for the CPU.
    std::string token;             // The job's; may be empty.
    MpiRuntime* mpi = nullptr;     // If mpirun started the group.
    bool others_may_join = false;  // From hosts that are not in this group.
    Patience patience;
    Log& log;  // Outlives the communicator.
  };

  explicit Connector(Environment environment);
  ~Connector();

  // Call it before MPI starts. That reads its settings, and some fabrics allow no new process afterwards.
  void prepare_for_mpi();

  // A collective, among two or more. Ranks that passed the test together are not tested again. Throws GroupError if a
  // peer is lost or no way works, and InputError if --transport cannot serve the group.
  [[nodiscard]] std::unique_ptr<Communicator> connect(Bootstrap& bootstrap, const Request& request);

 private:
  std::unique_ptr<ConnectorMemory> memory_;
};

}  // namespace lockstep
