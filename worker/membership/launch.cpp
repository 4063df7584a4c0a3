#include "worker/membership/launch.h"

#include <unistd.h>

#include <condition_variable>
#include <thread>

#include "base/host.h"
#include "base/text.h"
#include "coordinator/token.h"
#include "worker/hardware/allocation.h"
#include "worker/launch/process.h"
#include "worker/membership/launch_state.h"

namespace lockstep {
namespace {

constexpr Seconds kExitBarrierTimeout{3};

}  // namespace

Launch::State::State(Environment variables, LaunchOptions chosen)
    : environment(std::move(variables)), options(std::move(chosen)) {
  allow_many_open_files();  // For MPI and PyTorch's store.
  try {
    launcher = detect_launcher(environment);
    speaks = launcher.rank == 0;
    if (launcher.rendezvous == RendezvousKind::kMpi && launcher.size > 1) start_mpi();
  } catch (const InputError& error) {
    startup_error = error.what();
  }
}

Launch::State::~State() {
  if (exit_barrier && !left_cleanly) wait_briefly_for_all_ranks();
}

void Launch::State::start_mpi() {
  MpiLibrary library;
  try {
    library = load_mpi();
  } catch (const NoMpiError& error) {
    why_no_mpi = text("there is no MPI to join them: ", error.what());
    return;
  }
  connector.prepare_for_mpi();
  auto runtime = std::make_unique<MpiRuntime>(library);
  if (runtime->size() != launcher.size) {
    why_no_mpi = text("MPI says otherwise: ", library.path,
                      " is not that launcher's library. Use its own mpirun, or name the right library in ",
                      kLibmpiVariable, '.');
    return;
  }
  mpi = std::move(runtime);
  exit_barrier = std::make_unique<MpiBootstrap>(*mpi, Patience{.abort = &exit_barrier_abort});
}

// mpirun kills all ranks when one exits with an error, perhaps before rank 0 has said why. Also, MPI_Finalize waits for
// ever, so it is safe only once all ranks are known to be about to call it.
void Launch::State::wait_briefly_for_all_ranks() {
  const std::jthread timer{[this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock{mutex};
    std::condition_variable_any{}.wait_for(lock, stop, kExitBarrierTimeout, [] { return false; });
    exit_barrier_abort.raise("a rank did not reach its end");
  }};
  try {
    exit_barrier->all_gather("");
  } catch (const GroupError&) {
    mpi->skip_finalize();
  }
}

void Launch::State::give_up_on_mpi() {
  exit_barrier.reset();
  mpi->skip_finalize();
}

bool Launch::State::launcher_has_coordinator() const {
  return launcher.rendezvous == RendezvousKind::kLauncherCoordinator && launcher.size > 1;
}

void Launch::State::join_launchers_coordinator(Log& log) {
  if (client) return;
  if (launchers_coordinator_taken) {
    throw InputError{"under `lockstep run`, a program that uses min_workers can train only once. Start it once a run."};
  }
  ClientOptions joining{.addresses = {Address::parse(variable_in(environment, kCoordinatorVariable))},
                        .token = variable_in(environment, kTokenVariable),
                        .host = host_name(),
                        .claim = RankClaim{launcher.rank, launcher.size}};
  Timeouts& timeouts = joining.policy.timeouts;
  timeouts.start = timeouts.stall;  // The launcher reports a rank that dies, so the rest are only slow.
  client = std::make_unique<CoordinatorClient>(joining, log);
}

Bootstrap* Launch::State::meet_at_store(Seconds timeout) {
  if (store || !options.open_store || launcher.rendezvous == RendezvousKind::kLauncherCoordinator) return store.get();
  if (const auto address = find_store_address(environment)) store = options.open_store(*address, launcher, timeout);
  return store.get();
}

Launch::Launch(LaunchOptions options) : Launch(read_environment(), std::move(options)) {}

Launch::Launch(Environment environment, LaunchOptions options)
    : state_(std::make_unique<State>(std::move(environment), std::move(options))) {}

Launch::~Launch() = default;

bool Launch::agree_to_start(const std::optional<std::string>& problem, Log& log) {
  State& state = *state_;
  state.left_cleanly = false;
  const std::string mine = state.startup_error.value_or(problem.value_or(""));
  if (state.launcher_has_coordinator()) state.join_launchers_coordinator(log);

  std::vector<std::string> by_rank{mine};
  if (state.client && state.client->is_outside()) {
    state.speaks = true;
  } else if (state.client) {
    by_rank = state.client->all_gather(mine);
  } else if (state.mpi) {
    by_rank = MpiBootstrap{*state.mpi}.all_gather(mine);
  }
  const std::vector<std::string> problems = distinct_problems(by_rank);
  if (state.speaks || by_rank.size() == 1) {  // A rank that cannot reach the others prints its own problem.
    for (const std::string& distinct : problems) log.error(distinct);
  }
  return problems.empty();
}

void Launch::abandon() {
  if (state_->mpi) state_->give_up_on_mpi();
}

const MpiRuntime* Launch::mpi() const { return state_->mpi.get(); }

bool Launch::speaks_for_the_job() const { return state_->speaks; }

bool Launch::output_is_terminal() const {
  if (state_->launcher.rendezvous != RendezvousKind::kMpi) return ::isatty(STDERR_FILENO) != 0;
  const std::optional<pid_t> mpirun = mpirun_ancestor();
  return mpirun && reports_to_terminal(*mpirun);
}

}  // namespace lockstep
