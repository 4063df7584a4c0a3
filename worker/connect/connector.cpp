#include "worker/connect/connector.h"

#include <algorithm>
#include <array>
#include <list>
#include <set>

#include "base/host.h"
#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/mpi/connect.h"
#include "collectives/staged.h"
#include "coordinator/token.h"
#include "proto/worker.pb.h"
#include "worker/connect/library_settings.h"
#include "worker/connect/probe.h"
#include "worker/hardware/dev_shm.h"
#include "worker/hardware/gpus.h"

namespace lockstep {

struct ConnectorState {
  Environment environment;
  std::list<ProbeProcess> idle_probes;
  std::optional<std::string> mpi_shortage;
  std::pair<TransportChoice, bool> purpose;  // The --transport, and whether on GPUs, that `history` is about.
  wire::ConnectHistory history;
};

namespace {

// How long a call of the test may make no progress. NCCL connects peers on first use, which takes a while.
constexpr Seconds kHostTimeout{5};
constexpr Seconds kNcclTimeout{10};
constexpr Seconds kNcclStartTimeout{60};

struct NcclOption {
  NcclMode mode;
  const char* name;
  const char* remedy;
};

constexpr std::array kNcclOptions{
    NcclOption{NcclMode::kFull, "NCCL",
               "PCI ACS or an IOMMU often breaks peer-to-peer; `lockstep doctor` looks for both. NCCL_P2P_DISABLE=1 "
               "skips this attempt."},
    NcclOption{NcclMode::kWithoutPeerToPeer, "NCCL without peer-to-peer",
               "NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1 skip this attempt."},
    NcclOption{NcclMode::kWithoutSharedMemory, "NCCL without shared memory",
               "Check NCCL_SOCKET_IFNAME, and set NCCL_DEBUG=WARN for NCCL's own account. --device cuda --transport "
               "tcp skips NCCL."}};

wire::Hello decode_hello(const std::string& encoded) {
  constexpr auto kLastMode = static_cast<std::uint32_t>(NcclMode::kWithoutSharedMemory);
  wire::Hello hello;
  if (!hello.ParseFromString(encoded) || !hello.has_host() || hello.nccl_mode() > kLastMode ||
      hello.history().bound_nccl_mode() > kLastMode) {
    throw GroupError{"a rank's account of its connections cannot be read. Use one release of Lockstep for all."};
  }
  return hello;
}

// Lists the transports that one group could use, best first, and opens the first that passes the start-up test.
class TransportChooser {
 public:
  TransportChooser(ConnectorState& state, Bootstrap& bootstrap, const Connector::Request& request)
      : state_(state), bootstrap_(bootstrap), request_(request) {
    wire::Hello mine;
    mine.set_host(host_name());
    mine.set_network(network_identity());
    mine.set_nonce(random_token());
    mine.set_wants_test(request.settings.startup_test);
    mine.set_nccl_mode(static_cast<std::uint32_t>(nccl_mode_of(state.environment)));
    mine.set_free_in_dev_shm(free_in_dev_shm());
    *mine.mutable_history() = state.history;
    for (const std::string& theirs : bootstrap.all_gather(mine.SerializeAsString())) {
      const wire::Hello& hello = hellos_.emplace_back(decode_hello(theirs));
      const wire::ConnectHistory& history = hello.history();
      hosts_.push_back(hello.host());
      networks_.insert(hello.network());
      failed_.insert(history.failed().begin(), history.failed().end());
      if (history.has_bound_nccl_mode()) bound_modes_.insert(static_cast<NcclMode>(history.bound_nccl_mode()));
    }
    add_candidates();
  }

  std::unique_ptr<Communicator> connect() { return choose().open(bootstrap_, request_.patience, request_.log); }

 private:
  const Way& choose() {
    const wire::ConnectHistory& first = hellos_.front().history();
    const auto passed = std::ranges::find(candidates_, first.passed(), &Way::name);
    const auto passed_together = [&](const wire::Hello& hello) { return hello.history().test_id() == first.test_id(); };
    if (passed != candidates_.end() && std::ranges::all_of(hellos_, passed_together)) return *passed;
    if (std::ranges::none_of(hellos_, &wire::Hello::wants_test)) return first_that_applies(candidates_);
    const Way& candidate = find_working_way(candidates_, bootstrap_.rank(), request_.log);
    state_.history.mutable_failed()->Assign(failed_.begin(), failed_.end());
    state_.history.set_passed(candidate.name);
    state_.history.set_test_id(hellos_.back().nonce());
    return candidate;
  }

  void add_candidates() {
    using enum TransportChoice;
    const TransportChoice transport = request_.settings.transport;
    if (request_.gpu >= 0 && (transport == kAuto || transport == kNccl)) {
      for (const NcclOption& option : kNcclOptions) add_nccl(option);
    }
    const std::string check_hosts = "`lockstep doctor` checks the hosts and the paths between them.";
    const bool any_share_a_host = networks_.size() < hellos_.size();
    if ((transport == kAuto && any_share_a_host) || transport == kShm) {
      const auto connect = transport == kAuto ? connect_automatically : connect_shared_memory;
      add_host(networks_.size() == 1 ? "shared memory" : "shared memory and TCP", over(connect), check_hosts);
    }
    if (transport == kAuto || transport == kTcp) {
      add_host("TCP", over(connect_tcp), "Check firewalls, and that all links have the same MTU. " + check_hosts);
    }
    if (transport == kMpi) {
      add_host(
          "MPI", [this](Bootstrap&, Patience patience, Log&) { return connect_mpi(*request_.mpi, patience); },
          "Try --transport auto.");
    }
  }

  Opener over(decltype(&connect_tcp) connect) const {
    return [connect, key = derive_key(request_.token, hellos_.front().nonce())](
               Bootstrap& bootstrap, Patience patience, Log& log) { return connect(bootstrap, {patience, key}, log); };
  }

  void add_host(std::string name, Opener open, std::string remedy) {
    if (request_.gpu >= 0) {
      name += " staged through the host";
      open = [this, on_host = std::move(open)](Bootstrap& bootstrap, Patience patience, Log& log) {
        std::unique_ptr<Device> device = request_.gpus.open(request_.gpu);
        return stage_through_host(on_host(bootstrap, patience, log), std::move(device), patience);
      };
    }
    const auto test = [this, open] { return try_out(open, bootstrap_, test_limits(kHostTimeout), hosts_); };
    add({.name = std::move(name), .open = open, .test = test, .remedy = std::move(remedy)});
  }

  void add_nccl(const NcclOption& option) {
    const NcclMode mode = option.mode;
    const auto asked_for = static_cast<NcclMode>(std::ranges::min(hellos_, {}, &wire::Hello::nccl_mode).nccl_mode());
    if (mode < asked_for) return;
    const Opener open = [this, mode](Bootstrap& bootstrap, Patience patience, Log&) {
      if (!state_.history.has_bound_nccl_mode()) set_variables(variables_for(mode));
      state_.history.set_bound_nccl_mode(static_cast<std::uint32_t>(mode));
      bound_modes_.insert(mode);
      return connect_gpus(bootstrap, request_.gpus.open(request_.gpu), patience);
    };
    const auto test = [this, open, mode, asked_for]() -> Complaint {
      if (bound_modes_.empty()) {
        const ProbeResult result = probe(mode);
        // A fallback that passed in the child is tested in this process too, since other code here may already have
        // made NCCL read its settings.
        if (!result.why_not_run && (result.complaint || mode == asked_for)) return result.complaint;
      }
      return try_out(open, bootstrap_, test_limits(2 * kNcclTimeout), hosts_);
    };
    add({.name = option.name,
         .open = open,
         .test = test,
         .applies = [this, mode] { return bound_modes_.empty() || bound_modes_ == std::set{mode}; },
         .remedy = (mode == NcclMode::kWithoutSharedMemory ? "" : advice_on_dev_shm()) + option.remedy});
  }

  void add(Way candidate) {
    candidate.applies = [this, name = candidate.name, applies = candidate.applies] {
      return !failed_.contains(name) && applies();
    };
    candidate.test = [this, name = candidate.name, test = candidate.test] {
      Complaint complaint = test();
      if (complaint) failed_.insert(name);
      return complaint;
    };
    candidates_.push_back(std::move(candidate));
  }

  ProbeResult probe(NcclMode mode) {
    std::list<ProbeProcess> child;
    if (state_.idle_probes.empty()) state_.idle_probes.emplace_back(state_.environment);
    child.splice(child.end(), state_.idle_probes, state_.idle_probes.begin());
    const ProbeLimits limits{std::min(kNcclStartTimeout, request_.patience.timeout), test_limits(kNcclTimeout).timeout,
                             request_.patience.abort};
    ProbeResult result = run_probe(child.front(), request_.gpu, variables_for(mode), bootstrap_, limits, hosts_);
    if (result.why_not_run && bootstrap_.rank() == 0) {
      request_.log.warn(text("start-up test: NCCL cannot be tried in a child process (", *result.why_not_run,
                             "), so only its present settings are tried. If that is not this release's `lockstep`, "
                             "name it in ",
                             kProgramVariable, "."));
    }
    return result;
  }

  [[nodiscard]] Environment variables_for(NcclMode mode) const {
    return nccl_variables(mode, networks_.size() == 1 && !request_.others_may_join, state_.environment);
  }

  [[nodiscard]] std::string advice_on_dev_shm() const {
    const wire::Hello& fullest = *std::ranges::min_element(hellos_, {}, &wire::Hello::free_in_dev_shm);
    const auto shortage = dev_shm_shortage(fullest.free_in_dev_shm(), kDevShmForNccl, "NCCL");
    return shortage ? text("On ", fullest.host(), ", ", *shortage, ' ', kDevShmFix, ' ') : "";
  }

  // Ranks that finish a test early wait in the bootstrap, so the test must time out before the bootstrap does.
  [[nodiscard]] Patience test_limits(Seconds timeout) const {
    return {std::min(timeout, request_.patience.timeout / 2), request_.patience.abort};
  }

  ConnectorState& state_;
  Bootstrap& bootstrap_;
  const Connector::Request& request_;
  std::vector<wire::Hello> hellos_;
  std::vector<std::string> hosts_;
  std::set<std::string> networks_;
  std::set<std::string> failed_;
  std::set<NcclMode> bound_modes_;
  std::vector<Way> candidates_;
};

bool may_have_gpus(const Environment& environment) {
  std::error_code unknown;
  return environment.contains(kProgramVariable) || std::filesystem::exists("/dev/nvidiactl", unknown) ||
         std::filesystem::exists("/dev/dxg", unknown);
}

}  // namespace

Connector::Connector(Environment environment) : state_(new ConnectorState{std::move(environment)}) {}

Connector::~Connector() = default;

void Connector::prepare_for_mpi() {
  const Environment& environment = state_->environment;
  state_->mpi_shortage = dev_shm_shortage(free_in_dev_shm(), dev_shm_for_mpi(environment), "Open MPI");
  set_variables(open_mpi_variables(environment, state_->mpi_shortage.has_value()));
  while (may_have_gpus(environment) && state_->idle_probes.size() < kNcclOptions.size()) {
    state_->idle_probes.emplace_back(environment);
  }
}

std::unique_ptr<Communicator> Connector::connect(Bootstrap& bootstrap, const Request& request) {
  ConnectorState& state = *state_;
  if (const auto shortage = std::exchange(state.mpi_shortage, std::nullopt); shortage && bootstrap.rank() == 0) {
    request.log.warn(text(*shortage, " It uses the folder for temporary files instead. ", kDevShmFix));
  }
  const std::pair purpose{request.settings.transport, request.gpu >= 0};
  if (std::exchange(state.purpose, purpose) != purpose) {
    state.history.clear_failed();
    state.history.clear_passed();
    state.history.clear_test_id();
  }
  std::unique_ptr<Communicator> communicator = TransportChooser{state, bootstrap, request}.connect();
  state.idle_probes.clear();
  return communicator;
}

}  // namespace lockstep
