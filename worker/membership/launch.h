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

  [[nodiscard]] const MpiRuntime* mpi() const;    // Null unless MPI joins several ranks.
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
  // Returns once all ranks have registered, or at once if the job is under way. An InputError, from here or from
  // connect(), reaches all ranks alike, so the one that speaks for the job prints it. A GroupError from here is already
  // explained. With a GPU, the calling thread and those that it starts later stay near the card.
  Member(Launch& launch, const Settings& settings, Log& log);
  Member(Launch& launch, const Settings& settings, Log& log, std::unique_ptr<Gpus> gpus);
  ~Member();

  // Of the present group.
  [[nodiscard]] GroupId group() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] const std::string& host(int rank) const;

  [[nodiscard]] bool survives() const;  // Whether the job goes on after a loss.
  [[nodiscard]] bool coordinator_is_elsewhere() const;
  [[nodiscard]] bool is_dispensable() const;     // Whether the job can go on without this very worker.
  [[nodiscard]] int min_workers() const;         // Zero if it does not survive.
  [[nodiscard]] std::optional<int> gpu() const;  // The card to train on; none for the CPU.
  [[nodiscard]] int cores() const;               // This rank's fair share of the cores that it may use; at least 1.

  // Collective. The member outlives the communicator, and aborts it when a peer is lost.
  [[nodiscard]] std::unique_ptr<Communicator> connect();

  void require_group() const;  // Throws GroupError if the group is no more, which one of one cannot otherwise tell.

  // Cheap; the next heartbeat carries it. `phase` is a string literal.
  void set_progress(std::int64_t step, const char* phase);

  void publish(const std::string& report);                // For the coordinator's page. Never blocks; may be dropped.
  [[nodiscard]] std::vector<std::string> events() const;  // The latest changes of membership.

  // Tells the others that this rank ends as agreed, so that its exit is not taken for a death. Collective.
  void leave(ExitStatus status = kExitFinished);

  // Tells the others why this rank cannot go on.
  void fail(const std::string& why);

  // Leaves the job to the others, at a step's edge.
  void withdraw();

  // Ends the group, after `error` or else for a newcomer's sake. `tear_down` destroys its communicator. A broken
  // connection may be only a neighbour's reaction, so this waits for the coordinator's word on what happened.
  [[nodiscard]] GroupChange regroup(const std::optional<GroupError>& error, const std::function<void()>& tear_down);

  // The same for a program that cannot go on in a new group: "rank 2 (node-b, pid 411) died in step 120".
  [[nodiscard]] std::string explain(const GroupError& error);

  [[nodiscard]] ExitStatus status_after_loss() const;
  void wait_for_rank_zero();  // After the job has ended badly: it may be saving.

  // A worker that is late, or was dismissed, is in no group. It gets ready alone, by the terms that the members have
  // set, and then enters at a step's edge.
  [[nodiscard]] bool is_outside() const;
  [[nodiscard]] std::string await_terms(const std::function<bool()>& give_up);  // Empty if none will come.
  [[nodiscard]] GroupChange enter(const std::function<bool()>& give_up);
  void set_terms(const std::string& terms);
  [[nodiscard]] bool newcomer_waits() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
