#include <unistd.h>

#include <algorithm>

#include "base/host.h"
#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/solo.h"
#include "coordinator/token.h"
#include "worker/launch/launch_state.h"
#include "worker/launch/placement.h"
#include "worker/launch/process.h"
#include "worker/launch/rendezvous.h"

namespace lockstep {

struct Member::State {
  Launch::State& launch;
  Settings settings;
  Log& log;
  std::unique_ptr<Gpus> gpus;
  std::string token = launch.variable(kTokenVariable);
  std::unique_ptr<CoordinatorServer> server;
  std::unique_ptr<CoordinatorClient> client;  // None in a job of one.
  std::vector<Seat> seats;

  ~State() {
    if (client && client->lost_a_process() && launch.mpi) launch.give_up_on_mpi();
  }

  [[nodiscard]] int rank() const { return client ? client->rank() : 0; }

  [[nodiscard]] Timeouts timeouts() const {
    return {Seconds{settings.timeout}, Seconds{settings.timeout}, Seconds{settings.stall_timeout}};
  }

  [[nodiscard]] Patience patience() const { return {timeouts().stall, client ? &client->abort_signal() : nullptr}; }

  [[nodiscard]] std::vector<std::string> all_gather(const std::string& mine) const {
    return client ? client->all_gather(mine) : std::vector{mine};
  }

  void register_with_coordinator();
  void take_seat();
  [[nodiscard]] Seat choose_seat(int local_rank) const;
  void advise(const CoreSet& given) const;
  [[nodiscard]] std::unique_ptr<Communicator> connect_over(Bootstrap& bootstrap) const;

  // Runs a part of the start-up in which all ranks meet the same InputError, if any.
  template <class Part>
  auto together(Part part) {
    try {
      return part();
    } catch (const InputError& error) {
      if (client) client->fail(error.what());
      throw;
    }
  }
};

void Member::State::register_with_coordinator() {
  const Launcher& launcher = launch.launcher;
  if (launch.flaw) throw InputError{*launch.flaw};
  if (launch.launcher_has_coordinator()) {
    launch.join_launchers_coordinator(log);
    launch.client->set_timeouts(timeouts());
    // A coordinator serves one job, so for several the launcher's is only where the ranks meet.
    if (!launch.options.several_jobs) client = std::move(launch.client);
    if (!settings.coordinator.empty()) {
      throw InputError{
          "`lockstep run` has a coordinator of its own, so it cannot go with --coordinator. Start each "
          "worker by itself, or with mpirun."};
    }
    if (client) return;
  }

  ClientOptions options{.host = host_name(), .timeouts = timeouts()};
  if (launcher.size > 1) options.claim = RankClaim{launcher.rank, launcher.size};
  const auto host_in_rank_zero = [&](Bootstrap& bootstrap, const std::string& secret) {
    Rendezvous rendezvous = host_coordinator_in_rank_zero(bootstrap, secret, launch.silence);
    server = std::move(rendezvous.server);
    token = rendezvous.token;
    options.addresses = rendezvous.addresses;
    options.hosted_by_rank_zero = true;
  };
  if (!settings.coordinator.empty()) {
    options.addresses = {Address::parse(settings.coordinator)};
  } else if (launch.mpi) {
    MpiBootstrap bootstrap{*launch.mpi, patience()};
    host_in_rank_zero(bootstrap, "");
  } else if (launcher.size > 1) {
    Bootstrap* const bootstrap = launch.client ? launch.client.get() : launch.meet_at_store(timeouts().stall);
    if (bootstrap == nullptr) throw InputError{explain_strangers(launcher)};
    host_in_rank_zero(*bootstrap, launch.variable(kTokenVariable));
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
  log.detail(
      text("rank ", client->rank(), " of ", client->size(), " registered at ", client->address().spelled(), "."));
}

Seat Member::State::choose_seat(int local_rank) const {
  Seat seat{.host = host_name(), .transport = settings.transport, .allowance = {allowed_cores(), read_cpu_quota()}};
  try {
    if (settings.transport == TransportChoice::kMpi && !launch.mpi &&
        (launch.launcher.meeting != Meeting::kOverMpi || (client && client->size() > 1))) {
      throw InputError{"--transport mpi needs all workers to be started by one mpirun. Use that, or --transport auto."};
    }
    const auto visible = settings.device == DeviceChoice::kCpu ? std::vector<GpuInfo>{} : gpus->visible();
    for (const GpuInfo& card : visible) seat.gpu_uuids.push_back(card.uuid);
    if (const auto gpu = choose_gpu(settings, local_rank, static_cast<int>(visible.size()))) {
      gpus->require_supported(visible[*gpu]);
      seat.gpu = *gpu;
      seat.allowance.cores = cores_near_card(seat.allowance.cores, visible[*gpu].pci_bus_id);
    }
  } catch (const InputError& error) {
    seat.problem = error.what();
  }
  return seat;
}

void Member::State::take_seat() {
  const std::vector<std::string> hosts = all_gather(host_name());
  const auto before_me = static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank(), hosts[rank()]));
  const int local_rank = launch.launcher.size > 1 ? launch.launcher.local_rank.value_or(before_me) : before_me;
  for (const std::string& seat : all_gather(choose_seat(local_rank).encode())) seats.push_back(Seat::decode(seat));
  check_seats(seats);

  const CoreSet given = allowed_cores();
  if (seats[rank()].allowance.cores != given) confine_this_thread(seats[rank()].allowance.cores);
  if (rank() == 0) advise(given);
}

void Member::State::advise(const CoreSet& given) const {
  const Meeting meeting = launch.launcher.meeting;
  if (const auto advice = advice_on_idle_gpus(seats, own_command_line(), meeting == Meeting::kAtLaunchersCoordinator)) {
    log.warn(*advice);
  }
  if (meeting != Meeting::kOverMpi) return;
  const CoreSet unpinned = allowed_cores(mpirun_ancestor().value_or(::getppid()));
  if (unpinned == given) return;
  if (const auto advice = advice_on_pinning(seats, unpinned)) log.warn(*advice);
}

std::unique_ptr<Communicator> Member::State::connect_over(Bootstrap& bootstrap) const {
  if (const int gpu = seats[rank()].gpu; gpu >= 0) return connect_gpus(bootstrap, gpus->open(gpu), patience());
  // A coordinator on loopback may do without a token, but the data connections never do.
  const ConnectOptions options{patience(), token.empty() ? bootstrap.broadcast(random_token()) : token};
  if (settings.transport == TransportChoice::kShm) return connect_shared_memory(bootstrap, options, log);
  if (settings.transport == TransportChoice::kTcp) return connect_tcp(bootstrap, options, log);
  return connect_automatically(bootstrap, options, log);
}

Member::Member(Launch& launch, const Settings& settings, Log& log) : Member(launch, settings, log, system_gpus()) {}

Member::Member(Launch& launch, const Settings& settings, Log& log, std::unique_ptr<Gpus> gpus)
    : state_(new State{*launch.state_, settings, log, std::move(gpus)}) {
  state_->together([&] {
    state_->register_with_coordinator();
    state_->take_seat();
  });
}

Member::~Member() = default;

int Member::rank() const { return state_->rank(); }
int Member::size() const { return static_cast<int>(state_->seats.size()); }
const std::string& Member::host(int rank) const { return state_->seats.at(rank).host; }
int Member::cores() const { return share_of_cores(state_->seats, rank()); }

std::optional<int> Member::gpu() const {
  const int gpu = state_->seats[rank()].gpu;
  return gpu < 0 ? std::nullopt : std::optional{gpu};
}

std::unique_ptr<Communicator> Member::connect() {
  State& state = *state_;
  if (size() == 1) return make_solo_communicator(gpu() ? state.gpus->open(*gpu()) : make_cpu_device());
  return state.together([&] {
    if (!state.launch.mpi) return state.connect_over(*state.client);
    if (state.settings.transport == TransportChoice::kMpi) return connect_mpi(*state.launch.mpi, state.patience());
    MpiBootstrap bootstrap{*state.launch.mpi, state.patience()};
    return state.connect_over(bootstrap);
  });
}

void Member::set_progress(std::int64_t step, const char* phase) {
  if (state_->client) state_->client->set_progress(step, phase);
}

void Member::leave() {
  if (state_->client) state_->client->leave();
  state_->launch.left_well = true;
}

void Member::fail(const std::string& why) {
  if (state_->client) state_->client->fail(why);
}

std::string Member::explain(const GroupError& error) {
  return state_->client ? state_->client->explain(error.what()) : error.what();
}

}  // namespace lockstep
