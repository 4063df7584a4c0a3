#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/host.h"
#include "base/text.h"
#include "collectives/solo.h"
#include "coordinator/token.h"
#include "worker/hardware/allocation.h"
#include "worker/hardware/core_advice.h"
#include "worker/launch/process.h"
#include "worker/membership/hang_watchdog.h"
#include "worker/membership/launch_state.h"
#include "worker/membership/liveness_file.h"
#include "worker/membership/rendezvous.h"

namespace lockstep {

struct Member::State {
  Launch::State& launch;
  Settings settings;
  Log& log;
  std::unique_ptr<Gpus> gpus;
  std::string token = variable_in(launch.environment, kTokenVariable);
  std::unique_ptr<CoordinatorServer> server;
  std::unique_ptr<CoordinatorClient> client;  // None in a job of one.
  bool hosted_by_rank_zero = false;
  LivenessFile liveness_file{variable_in(launch.environment, kProgressFileVariable)};
  HangWatchdog watchdog{Seconds{settings.stall_timeout}, liveness_file, log};
  Allocation allocation;
  int cores = 1;
  std::vector<Allocation> allocations;  // By rank. Empty until the present group has exchanged them.
  // A loss in the first exchange. connect() throws it, as its caller can regroup.
  std::optional<GroupError> first_loss;

  ~State() {
    if (client && client->lost_a_process() && launch.mpi) launch.give_up_on_mpi();
  }

  [[nodiscard]] int rank() const { return client ? client->rank() : 0; }

  [[nodiscard]] Timeouts timeouts() const {
    return {Seconds{settings.timeout}, Seconds{settings.timeout}, Seconds{settings.stall_timeout}};
  }

  [[nodiscard]] WorkerPolicy policy() const {
    const auto end_process = [&log = log](const std::string& explanation) {
      log.error(text("this worker is stuck, and ends itself, as the job has moved on: ", explanation));
      std::_Exit(kExitFailed);
    };
    return {timeouts(), static_cast<int>(settings.min_workers), end_process};
  }

  [[nodiscard]] Patience patience() const { return {timeouts().stall, client ? &client->abort_signal() : nullptr}; }

  [[nodiscard]] std::vector<std::string> all_gather(const std::string& mine) const {
    return client ? client->all_gather(mine) : std::vector{mine};
  }

  Tls read_credentials();
  void register_with_coordinator();
  void require_survivable() const;
  void warn_of_driver() const;
  void allocate();
  void gather_allocations();
  [[nodiscard]] Allocation choose_allocation(int local_rank) const;
  void advise(const CoreSet& given) const;
  [[nodiscard]] std::unique_ptr<Communicator> connect_over(Bootstrap& bootstrap) const;

  // Runs a part of the start-up whose InputError is the same on all ranks, and reports that to the coordinator.
  template <class Part>
  auto report_input_errors(Part part) {
    try {
      return part();
    } catch (const InputError& error) {
      if (client) client->fail(error.what());
      throw;
    }
  }
};

Tls Member::State::read_credentials() {
  const bool speaks = std::exchange(launch.speaks, true);  // The files may be wrong on this host alone.
  token = read_token(token, settings.token_file, speaks ? log : launch.silent_log);
  const auto read = settings.coordinator.empty() ? Tls::among_workers : Tls::for_worker;
  Tls tls = read(settings.tls_ca, settings.tls_cert, settings.tls_key);
  launch.speaks = speaks;
  return tls;
}

void Member::State::register_with_coordinator() {
  const Launcher& launcher = launch.launcher;
  if (launch.startup_error) throw InputError{*launch.startup_error};
  if (settings.min_workers > 0) require_survivable();
  if (launch.launcher_has_coordinator()) {
    launch.join_launchers_coordinator(log);
    // A coordinator serves one job. So with several, the launcher's is only used to find the one that rank 0 hosts.
    if (launch.options.several_jobs && settings.min_workers == 0 && !launch.client->is_outside()) {
      launch.client->set_policy({timeouts()});
    } else {
      client = std::move(launch.client);
      client->set_policy(policy());
      launch.launchers_coordinator_taken = true;
    }
    if (!settings.coordinator.empty()) {
      throw InputError{
          "`lockstep run` has a coordinator of its own, so it cannot go with --coordinator. Start each "
          "worker by itself, or with mpirun."};
    }
    if (client) return;
  }

  ClientOptions options{.host = host_name(), .policy = policy()};
  if (!launch.client && (launcher.size > 1 || !settings.coordinator.empty())) options.tls = read_credentials();
  if (launcher.size > 1) options.claim = RankClaim{launcher.rank, launcher.size};
  const auto host_in_rank_zero = [&](Bootstrap& bootstrap, const std::string& secret) {
    const std::string folder = launch.mpi ? "" : settings.out;  // Nobody else reads what MPI passes.
    Rendezvous rendezvous = host_coordinator_in_rank_zero(bootstrap, secret, folder, launch.silent_log, options.tls);
    server = std::move(rendezvous.server);
    if (server && rendezvous.exposed && !launch.mpi) {
      log.warn(
          text("the job's token has passed through a store that anyone on the network can read. Give all ranks "
               "the same secret in ",
               kTokenVariable, " or --token-file, or an --out that all hosts share and that keeps files private."));
    }
    token = rendezvous.token;
    options.addresses = rendezvous.addresses;
    options.place = CoordinatorPlace::kRankZero;
    hosted_by_rank_zero = true;
  };
  if (!settings.coordinator.empty()) {
    options.addresses = {Address::parse(settings.coordinator)};
    options.place = CoordinatorPlace::kStandalone;
  } else if (launch.mpi) {
    MpiBootstrap bootstrap{*launch.mpi, patience()};
    host_in_rank_zero(bootstrap, "");
  } else if (const auto place = find_rank_zero_address(launcher, launch.environment, !token.empty())) {
    options.token = token;
    const bool speaks = std::exchange(launch.speaks, true);  // Until they have met, each rank's errors are its own.
    meet_at_rank_zero(*place, options, log, [&](Bootstrap& bootstrap) { host_in_rank_zero(bootstrap, token); });
    launch.speaks = speaks;
  } else if (launcher.size > 1) {
    Bootstrap* const bootstrap = launch.client ? launch.client.get() : launch.meet_at_store(timeouts().stall);
    if (bootstrap == nullptr) {
      if (!launch.why_no_mpi.empty()) launch.speaks = true;  // This host may be the only one without it.
      throw InputError{explain_no_rendezvous(launcher, launch.why_no_mpi)};
    }
    host_in_rank_zero(*bootstrap, token);
  } else {
    return;
  }
  options.token = token;
  try {
    client = std::make_unique<CoordinatorClient>(options, log);
  } catch (const InputError&) {
    launch.speaks = true;  // It may be the only one refused.
    throw;
  }
  if (client->is_outside()) {
    launch.speaks = true;
  } else {
    log.detail(
        text("rank ", client->rank(), " of ", client->size(), " registered at ", client->address().spelled(), "."));
  }
  if (client->survives()) require_survivable();
}

void Member::State::require_survivable() const {
  const Launcher& launcher = launch.launcher;
  const char* const remedy =
      " Use `lockstep run`, or start the workers one by one with --coordinator. Without --min-workers, the run is "
      "saved when a worker is lost, and the same command continues it.";
  if (settings.transport == TransportChoice::kMpi) {
    throw InputError{text("--min-workers cannot go with --transport mpi, as MPI cannot replace a rank.", remedy)};
  }
  if (ends_all_ranks_when_one_dies(launcher, launch.environment)) {
    throw InputError{
        text("--min-workers cannot work under ", launcher.name, ", which ends all ranks when one dies.", remedy)};
  }
  if (settings.coordinator.empty() && settings.min_workers > launcher.size) {
    throw InputError{
        text("--min-workers is ", settings.min_workers, ", but the job has only ", counted(launcher.size, "worker"))};
  }
}

// Without this warning, a job would train on the CPUs of a host full of GPUs and not say why.
void Member::State::warn_of_driver() const {
  if (const std::string fault = gpus->driver_fault(); !fault.empty()) {
    log.warn(text("no GPU can be used on ", host_name(), ", as NVIDIA's driver failed: ", fault,
                  ". Update or mend the driver; `lockstep doctor` says more."));
  }
}

Allocation Member::State::choose_allocation(int local_rank) const {
  Allocation chosen{
      .host = host_name(), .transport = settings.transport, .allowance = {allowed_cores(), read_cpu_quota()}};
  chosen.nccl_host = variable_in(launch.environment, "NCCL_HOSTID");
  try {
    if (settings.transport == TransportChoice::kMpi && !launch.why_no_mpi.empty()) {
      throw InputError{text("--transport mpi cannot work. ", launch.launcher.name, " started the workers, but ",
                            launch.why_no_mpi, " --transport auto needs no MPI.")};
    }
    if (settings.transport == TransportChoice::kMpi && !launch.mpi &&
        (launch.launcher.rendezvous != RendezvousKind::kMpi || (client && client->size() > 1))) {
      throw InputError{"--transport mpi needs all workers to be started by one mpirun. Use that, or --transport auto."};
    }
    const auto visible = settings.device == DeviceChoice::kCpu ? std::vector<GpuInfo>{} : gpus->visible();
    if (visible.empty() && settings.device != DeviceChoice::kCpu && local_rank == 0) warn_of_driver();
    for (const GpuInfo& card : visible) chosen.gpu_uuids.push_back(card.uuid);
    if (const auto gpu = choose_gpu(settings, local_rank, static_cast<int>(visible.size()))) {
      gpus->require_supported(visible[*gpu]);
      chosen.gpu = *gpu;
      chosen.allowance.cores = cores_near_card(chosen.allowance.cores, visible[*gpu].pci_bus_id);
    }
  } catch (const InputError& error) {
    chosen.problem = error.what();
  }
  return chosen;
}

void Member::State::allocate() {
  const Admission admission = client ? client->admission() : Admission{};
  allocation = choose_allocation(launch.launcher.size > 1 ? launch.launcher.local_rank.value_or(admission.slot)
                                                          : admission.slot);
  if (client && allocation.gpu >= 0 && !launch.launcher.local_rank) client->keep_slot();
  const CoreSet given = allowed_cores();
  // An estimate, until the other ranks' allocations are known.
  cores = share_of_cores(std::vector<Allocation>(admission.neighbours, allocation), 0);
  if (client && client->is_outside()) {
    if (!allocation.problem.empty()) throw InputError{allocation.problem};
  } else {
    try {
      gather_allocations();
      cores = share_of_cores(allocations, rank());
    } catch (const GroupError& error) {
      if (!client->survives()) throw;
      first_loss = error;
    }
  }
  if (allocation.allowance.cores != given) confine_this_thread(allocation.allowance.cores);
  if (rank() == 0 && !allocations.empty()) advise(given);
}

void Member::State::gather_allocations() {
  std::vector<Allocation> all;
  for (const std::string& theirs : all_gather(allocation.encode())) all.push_back(Allocation::decode(theirs));
  check_allocations(all);
  allocations = std::move(all);
}

void Member::State::advise(const CoreSet& given) const {
  const bool under_lockstep_run = launch.launcher.rendezvous == RendezvousKind::kLauncherCoordinator;
  if (const auto advice = advice_on_idle_gpus(allocations, own_command_line(), under_lockstep_run)) log.warn(*advice);
  const auto on_cores = advice_on_cores(allocations, launch.launcher, launch.environment, given, settings);
  if (on_cores) log.warn(*on_cores);
}

std::unique_ptr<Communicator> Member::State::connect_over(Bootstrap& bootstrap) const {
  return launch.connector.connect(bootstrap, {.settings = settings,
                                              .gpus = *gpus,
                                              .gpu = allocation.gpu,
                                              .token = token,
                                              .mpi = launch.mpi.get(),
                                              .others_may_join = !settings.coordinator.empty() && client->survives(),
                                              .patience = patience(),
                                              .log = log});
}

Member::Member(Launch& launch, const Settings& settings, Log& log) : Member(launch, settings, log, system_gpus()) {}

Member::Member(Launch& launch, const Settings& settings, Log& log, std::unique_ptr<Gpus> gpus)
    : state_(new State{*launch.state_, settings, log, std::move(gpus)}) {
  state_->report_input_errors([&] {
    state_->register_with_coordinator();
    state_->allocate();
  });
}

Member::~Member() = default;

GroupId Member::group() const { return state_->client ? state_->client->group() : GroupId{}; }
int Member::rank() const { return state_->rank(); }
int Member::size() const { return state_->client ? state_->client->size() : 1; }
const std::string& Member::host(int rank) const { return state_->allocations.at(rank).host; }
int Member::cores() const { return state_->cores; }
bool Member::survives() const { return state_->client && state_->client->survives(); }
bool Member::coordinator_is_elsewhere() const { return state_->client && !state_->hosted_by_rank_zero; }
bool Member::is_dispensable() const {
  return survives() && state_->client->is_connected() && (coordinator_is_elsewhere() || rank() != 0);
}
int Member::min_workers() const { return state_->client ? state_->client->min_workers() : 0; }
bool Member::is_outside() const { return state_->client && state_->client->is_outside(); }
bool Member::newcomer_waits() const { return state_->client && state_->client->newcomer_waits(); }

std::string Member::await_terms(const std::function<bool()>& give_up) {
  return state_->client->await_job_config(give_up);
}

void Member::require_group() const {
  if (state_->client) state_->client->abort_signal().throw_if_raised();
}

std::optional<int> Member::gpu() const {
  return state_->allocation.gpu < 0 ? std::nullopt : std::optional{state_->allocation.gpu};
}

std::unique_ptr<Communicator> Member::connect() {
  State& state = *state_;
  if (const auto loss = std::exchange(state.first_loss, std::nullopt)) throw GroupError{*loss};
  return state.report_input_errors([&] {
    if (state.allocations.empty()) state.gather_allocations();
    if (size() == 1) return make_solo_communicator(gpu() ? state.gpus->open(*gpu()) : make_cpu_device());
    if (!state.launch.mpi) return state.connect_over(*state.client);
    MpiBootstrap bootstrap{*state.launch.mpi, state.patience()};
    return state.connect_over(bootstrap);
  });
}

void Member::set_progress(std::int64_t step, const char* phase) {
  state_->liveness_file.touch();
  state_->watchdog.note_progress(step, phase);
  if (state_->client) state_->client->set_progress(step, phase);
}

void Member::set_terms(const std::string& job_config) {
  if (state_->client) state_->client->set_job_config(job_config);
}

void Member::publish(const std::string& report) {
  if (state_->client) state_->client->publish(report);
}

std::vector<std::string> Member::events() const {
  return state_->client ? state_->client->events() : std::vector<std::string>{};
}

void Member::leave(ExitStatus status) {
  state_->watchdog.note_progress(0, "");
  if (state_->client) state_->client->leave(status);
  state_->launch.left_cleanly = true;
}

void Member::fail(const std::string& why) {
  if (state_->client) state_->client->fail(why);
}

void Member::withdraw() {
  state_->watchdog.note_progress(0, "");
  state_->client->withdraw();
}

GroupChange Member::regroup(const std::optional<GroupError>& error, const std::function<void()>& tear_down) {
  State& state = *state_;
  if (state.client) state.client->quit_group(error ? std::optional<std::string>{error->what()} : std::nullopt);
  state.watchdog.note_progress(0, "");  // From here on, the coordinator's client enforces the timeouts.
  tear_down();
  if (!state.client) return {.explanation = error ? error->what() : ""};
  GroupChange change = state.client->regroup();
  if (change.kind == GroupChange::Kind::kRegrouped || change.kind == GroupChange::Kind::kDismissed) {
    state.allocations.clear();
    state.launch.speaks = change.kind == GroupChange::Kind::kDismissed || rank() == 0;
  }
  return change;
}

GroupChange Member::enter(const std::function<bool()>& give_up) {
  GroupChange change = state_->client->enter(give_up);
  if (change.kind == GroupChange::Kind::kRegrouped) state_->launch.speaks = rank() == 0;
  return change;
}

std::string Member::explain(const GroupError& error) {
  const GroupChange change = regroup(error, [] {});
  return change.kind == GroupChange::Kind::kConcluded ? error.what() : change.explanation;
}

ExitStatus Member::status_after_loss() const { return lockstep::status_after_loss(state_->launch.environment); }

void Member::wait_for_rank_zero() {
  if (state_->client) state_->client->wait_for_rank_zero();
}

}  // namespace lockstep
