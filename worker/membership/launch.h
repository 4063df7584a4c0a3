// How a worker process becomes a rank of a job. Free of LibTorch; gRPC and MPI stay behind these classes.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "coordinator/group_change.h"
#include "worker/launch/launcher.h"
#include "worker/launch/store_address.h"
#include "worker/settings/settings.h"

namespace lockstep {

class Gpus;
class MpiRuntime;

struct LaunchOptions {
  // Opens the store through which ranks meet under torchrun and srun. Without it they need --coordinator there.
  std::function<std::unique_ptr<Bootstrap>(const StoreAddress&, const Launcher&, Seconds timeout)> open_store;
  bool several_jobs = false;  // Whether one Member may follow another.
};

// The process's link to its launcher. Under mpirun it holds MPI, so it is made first and outlives all else.
class Launch {
 public:
  explicit Launch(LaunchOptions options = {});  // Reads the environment, once.
  explicit Launch(Environment environment, LaunchOptions options = {});
  ~Launch();

  // All ranks report what is wrong with their command line, if anything. If any has a problem, each distinct one is
  // logged once for the whole job, and all ranks get false. Call it before making a Member. Throws GroupError if a
  // rank is lost meanwhile.
  bool agree_to_start(const std::optional<std::string>& problem, Log& log);

  // Call this when the process fails outside any job, so that its exit does not wait for the other ranks.
  void abandon();

  [[nodiscard]] const MpiRuntime* mpi() const;  // Null unless MPI joins several ranks.
  // Whether this process prints the messages that all ranks share: true on rank 0, and while it has no rank.
  [[nodiscard]] bool speaks_for_the_job() const;
  [[nodiscard]] bool output_is_terminal() const;  // Sees through mpirun's and `lockstep run`'s pipes.

 private:
  friend class Member;
  struct State;
  std::unique_ptr<State> state_;
};

// This worker's place in the job: registered with the coordinator, which rank 0 hosts unless one is named.
class Member {
 public:
  // Returns once all ranks have registered, or at once if the job is under way. An InputError from here or from
  // connect() is the same on all ranks, so only the one that speaks for the job prints it. A GroupError from here needs
  // no explain(). With a GPU, the calling thread and those that it starts later stay on the GPU's NUMA node.
  Member(Launch& launch, const Settings& settings, Log& log);
  Member(Launch& launch, const Settings& settings, Log& log, std::unique_ptr<Gpus> gpus);
  ~Member();

  // These four describe the present group.
  [[nodiscard]] GroupId group() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] const std::string& host(int rank) const;

  [[nodiscard]] bool survives() const;  // Whether the job goes on after a loss.
  [[nodiscard]] bool coordinator_is_elsewhere() const;
  [[nodiscard]] bool is_dispensable() const;     // Whether the job can go on without this very worker.
  [[nodiscard]] int min_workers() const;         // Zero if the job ends with any loss.
  [[nodiscard]] std::optional<int> gpu() const;  // The GPU to train on; none for the CPU.
  [[nodiscard]] int cores() const;               // This rank's fair share of the cores that it may use; at least 1.

  // Collective. The member outlives the communicator, and aborts it when a peer is lost.
  [[nodiscard]] std::unique_ptr<Communicator> connect();

  // Throws GroupError if the group was dissolved. A lone worker runs no collective that would notice.
  void require_group() const;

  // Cheap; the next heartbeat carries it. `phase` is a string literal.
  void set_progress(std::int64_t step, const char* phase);

  void publish(const std::string& report);                // For the coordinator's page. Never blocks; may be dropped.
  [[nodiscard]] std::vector<std::string> events() const;  // The latest changes of membership.

  // Tells the others that this rank ends as agreed, so that its exit is not taken for a death. Collective.
  void leave(ExitStatus status = kExitFinished);

  // Tells the others why this rank cannot go on.
  void fail(const std::string& why);

  // Leaves the job, between steps. The other ranks go on.
  void withdraw();

  // Ends the group, after `error` or else to let a newcomer in. `tear_down` destroys its communicator. A broken
  // connection may be only a neighbour's reaction to the real fault, so this waits for the coordinator's diagnosis.
  [[nodiscard]] GroupChange regroup(const std::optional<GroupError>& error, const std::function<void()>& tear_down);

  // Like regroup(), for a program that cannot go on in a new group. Returns the cause: "rank 2 ... died in step 120".
  [[nodiscard]] std::string explain(const GroupError& error);

  [[nodiscard]] ExitStatus status_after_loss() const;
  void wait_for_rank_zero();  // Call this after the job has failed, as rank 0 may still be saving.

  // A worker that is late, or was dismissed, is outside the group. It gets ready alone, checks itself against the job's
  // configuration that the members have set, and then enters between two steps.
  [[nodiscard]] bool is_outside() const;
  [[nodiscard]] std::string await_terms(const std::function<bool()>& give_up);  // Empty if none will come.
  [[nodiscard]] GroupChange enter(const std::function<bool()>& give_up);
  void set_terms(const std::string& job_config);
  [[nodiscard]] bool newcomer_waits() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
