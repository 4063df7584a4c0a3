// How a worker process becomes a rank of a job. Free of LibTorch; gRPC and MPI stay behind these classes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "worker/launch/launcher.h"
#include "worker/launch/store_address.h"
#include "worker/settings/settings.h"

namespace lockstep {

class Gpus;

struct LaunchOptions {
  // How ranks meet under torchrun and srun. Without it they need --coordinator there.
  std::function<std::unique_ptr<Bootstrap>(const StoreAddress&, const Launcher&, Seconds timeout)> open_store;
  bool several_jobs = false;  // Whether one Member may follow another.
};

// What started this process. Under mpirun it holds MPI, so it is made first and outlives all else.
class Launch {
 public:
  explicit Launch(LaunchOptions options = {});  // Reads the environment, once.
  explicit Launch(Environment environment, LaunchOptions options = {});
  ~Launch();

  // All ranks report what is wrong with their command line, if anything. If any has a problem, each distinct one is
  // logged once for the whole job, and all ranks get false. Call it before making a Member. Throws GroupError if a
  // rank is lost meanwhile.
  bool agree_to_start(const std::optional<std::string>& problem, Log& log);

  // This process ends badly outside any job, so its end must not wait for the others'.
  void abandon();

  [[nodiscard]] bool speaks_for_the_job() const;  // The launcher's rank 0, or a process with no rank yet.
  [[nodiscard]] bool output_is_terminal() const;  // Sees through mpirun's and `lockstep run`'s pipes.

 private:
  friend class Member;
  struct State;
  std::unique_ptr<State> state_;
};

// This worker's place in the job: registered with the coordinator, which rank 0 hosts unless one is named.
class Member {
 public:
  // Returns once all ranks have registered. An InputError, from here or from connect(), reaches all ranks alike, so the
  // one that speaks for the job prints it. A GroupError from here is already explained. With a GPU, the calling thread
  // and those that it starts later stay near the card.
  Member(Launch& launch, const Settings& settings, Log& log);
  Member(Launch& launch, const Settings& settings, Log& log, std::unique_ptr<Gpus> gpus);
  ~Member();

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] const std::string& host(int rank) const;
  [[nodiscard]] std::optional<int> gpu() const;  // The card to train on; none for the CPU.
  [[nodiscard]] int cores() const;               // This rank's fair share of the cores that it may use; at least 1.

  // Collective. The member outlives the communicator, and aborts it when a peer is lost.
  [[nodiscard]] std::unique_ptr<Communicator> connect();

  // Cheap; the next heartbeat carries it. `phase` is a string literal.
  void set_progress(std::int64_t step, const char* phase);

  // Tells the others that this rank ends well, so that its exit is not taken for a death. Collective.
  void leave();

  // Tells the others why this rank cannot go on.
  void fail(const std::string& why);

  // After a GroupError: what really happened, such as "rank 2 (node-b, pid 411) died in step 120". A broken connection
  // may be only a neighbour's reaction, so this waits briefly for the coordinator's word.
  [[nodiscard]] std::string explain(const GroupError& error);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
