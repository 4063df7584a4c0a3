#include "worker/connect/connector.h"

#include <algorithm>
#include <array>
#include <list>

#include "base/host.h"
#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/mpi/connect.h"
#include "collectives/staged.h"
#include "coordinator/token.h"
#include "worker/connect/hello.h"
#include "worker/connect/probe.h"
#include "worker/hardware/dev_shm.h"
#include "worker/hardware/gpus.h"

namespace lockstep {

struct ConnectorMemory {
  Environment environment;
  std::list<ProbeProcess> idle_probes;
  std::optional<std::string> mpi_shortage;
  std::pair<TransportChoice, bool> purpose;  // Of the history's ways: the transport, and whether on GPUs.
  History history;
};

namespace {

// How long a call of the test may make no progress. NCCL connects peers on first use, which takes a while.
constexpr Seconds kHostDeadline{5};
constexpr Seconds kNcclDeadline{10};
constexpr Seconds kNcclStartDeadline{60};

struct NcclWay {
  NcclMode mode;
  const char* name;
  const char* remedy;
};

constexpr std::array kNcclWays{
    NcclWay{NcclMode::kWhole, "NCCL",
            "PCI ACS or an IOMMU often breaks peer-to-peer; `lockstep doctor` looks for both. NCCL_P2P_DISABLE=1 skips "
            "this attempt."},
    NcclWay{NcclMode::kWithoutPeerToPeer, "NCCL without peer-to-peer",
            "NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1 skip this attempt."},
    NcclWay{NcclMode::kWithoutSharedMemory, "NCCL without shared memory",
            "Check NCCL_SOCKET_IFNAME, and set NCCL_DEBUG=WARN for NCCL's own account. --device cuda --transport tcp "
            "skips NCCL."}};

// One group's connecting.
class Ladder {
 public:
  Ladder(ConnectorMemory& memory, Bootstrap& bootstrap, const Connector::Request& request)
      : memory_(memory), bootstrap_(bootstrap), request_(request) {
    const Hello mine{host_name(),
                     network_identity(),
                     random_token(),
                     request.settings.startup_test,
                     nccl_mode_of(memory.environment),
                     free_in_dev_shm(),
                     memory.history};
    for (const std::string& theirs : bootstrap.all_gather(mine.encode())) {
      const Hello& arrival = arrivals_.emplace_back(Hello::decode(theirs));
      hosts_.push_back(arrival.host);
      networks_.insert(arrival.network);
      failed_.insert(arrival.history.failed.begin(), arrival.history.failed.end());
      if (arrival.history.bound_to) bindings_.insert(*arrival.history.bound_to);
    }
    add_ways();
  }

  std::unique_ptr<Communicator> connect() { return choose().open(bootstrap_, request_.patience, request_.log); }

 private:
  const Way& choose() {
    const History& first = arrivals_.front().history;
    const auto proved = std::ranges::find(ways_, first.way, &Way::name);
    const auto shares_proof = [&](const Hello& arrival) { return arrival.history.proof == first.proof; };
    if (proved != ways_.end() && std::ranges::all_of(arrivals_, shares_proof)) return *proved;
    if (std::ranges::none_of(arrivals_, &Hello::wants_test)) return first_that_applies(ways_);
    const Way& way = find_working_way(ways_, bootstrap_.rank(), request_.log);
    memory_.history.failed = failed_;
    memory_.history.way = way.name;
    memory_.history.proof = arrivals_.back().nonce;
    return way;
  }

  void add_ways() {
    using enum TransportChoice;
    const TransportChoice transport = request_.settings.transport;
    if (request_.gpu >= 0 && (transport == kAuto || transport == kNccl)) {
      for (const NcclWay& way : kNcclWays) add_nccl(way);
    }
    const std::string check_hosts = "`lockstep doctor` checks the hosts and the paths between them.";
    const bool any_share_a_host = networks_.size() < arrivals_.size();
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
    return [connect, key = derive_key(request_.token, arrivals_.front().nonce)](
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
    const auto test = [this, open] { return try_out(open, bootstrap_, hasty(kHostDeadline), hosts_); };
    add({.name = std::move(name), .open = open, .test = test, .remedy = std::move(remedy)});
  }

  void add_nccl(const NcclWay& way) {
    const NcclMode mode = way.mode;
    const NcclMode asked_for = std::ranges::min(arrivals_, {}, &Hello::asked_for).asked_for;
    if (mode < asked_for) return;
    const Opener open = [this, mode](Bootstrap& bootstrap, Patience patience, Log&) {
      if (!memory_.history.bound_to) set_variables(variables_for(mode));
      memory_.history.bound_to = mode;
      bindings_.insert(mode);
      return connect_gpus(bootstrap, request_.gpus.open(request_.gpu), patience);
    };
    const auto test = [this, open, mode, asked_for]() -> Complaint {
      if (bindings_.empty()) {
        const ProbeResult result = probe(mode);
        // A fall-back is confirmed here too, since other code of this process may have bound NCCL already.
        if (!result.why_not_run && (result.complaint || mode == asked_for)) return result.complaint;
      }
      return try_out(open, bootstrap_, hasty(2 * kNcclDeadline), hosts_);
    };
    add({.name = way.name,
         .open = open,
         .test = test,
         .applies = [this, mode] { return bindings_.empty() || bindings_ == std::set{mode}; },
         .remedy = (mode == NcclMode::kWithoutSharedMemory ? "" : advice_on_dev_shm()) + way.remedy});
  }

  void add(Way way) {
    way.applies = [this, name = way.name, applies = way.applies] { return !failed_.contains(name) && applies(); };
    way.test = [this, name = way.name, test = way.test] {
      Complaint complaint = test();
      if (complaint) failed_.insert(name);
      return complaint;
    };
    ways_.push_back(std::move(way));
  }

  ProbeResult probe(NcclMode mode) {
    std::list<ProbeProcess> child;
    if (memory_.idle_probes.empty()) memory_.idle_probes.emplace_back(memory_.environment);
    child.splice(child.end(), memory_.idle_probes, memory_.idle_probes.begin());
    const ProbeOrders orders{bootstrap_.rank(), bootstrap_.size(), request_.gpu, variables_for(mode)};
    const ProbeLimits limits{std::min(kNcclStartDeadline, request_.patience.timeout), hasty(kNcclDeadline).timeout,
                             request_.patience.abort};
    ProbeResult result = run_probe(child.front(), orders, bootstrap_, limits, hosts_);
    if (result.why_not_run && bootstrap_.rank() == 0) {
      request_.log.warn(text("start-up test: NCCL cannot be tried in a child process (", *result.why_not_run,
                             "), so only its present settings are tried. If that is not this release's `lockstep`, "
                             "name it in ",
                             kProgramVariable, "."));
    }
    return result;
  }

  [[nodiscard]] Environment variables_for(NcclMode mode) const {
    return nccl_variables(mode, networks_.size() == 1 && !request_.others_may_join, memory_.environment);
  }

  [[nodiscard]] std::string advice_on_dev_shm() const {
    const Hello& poorest = *std::ranges::min_element(arrivals_, {}, &Hello::free_in_dev_shm);
    const auto shortage = dev_shm_shortage(poorest.free_in_dev_shm, kDevShmForNccl, "NCCL");
    return shortage ? text("On ", poorest.host, ", ", *shortage, ' ', kDevShmFix, ' ') : "";
  }

  // Those who finish early wait in the bootstrap, whose own timeout must not pass first.
  [[nodiscard]] Patience hasty(Seconds deadline) const {
    return {std::min(deadline, request_.patience.timeout / 2), request_.patience.abort};
  }

  ConnectorMemory& memory_;
  Bootstrap& bootstrap_;
  const Connector::Request& request_;
  std::vector<Hello> arrivals_;
  std::vector<std::string> hosts_;
  std::set<std::string> networks_;
  std::set<std::string> failed_;
  std::set<NcclMode> bindings_;
  std::vector<Way> ways_;
};

bool may_have_gpus(const Environment& environment) {
  std::error_code unknown;
  return environment.contains(kProgramVariable) || std::filesystem::exists("/dev/nvidiactl", unknown) ||
         std::filesystem::exists("/dev/dxg", unknown);
}

}  // namespace

Connector::Connector(Environment environment) : memory_(new ConnectorMemory{std::move(environment)}) {}

Connector::~Connector() = default;

void Connector::prepare_for_mpi() {
  const Environment& environment = memory_->environment;
  memory_->mpi_shortage = dev_shm_shortage(free_in_dev_shm(), dev_shm_for_mpi(environment), "Open MPI");
  set_variables(open_mpi_variables(environment, memory_->mpi_shortage.has_value()));
  while (may_have_gpus(environment) && memory_->idle_probes.size() < kNcclWays.size()) {
    memory_->idle_probes.emplace_back(environment);
  }
}

std::unique_ptr<Communicator> Connector::connect(Bootstrap& bootstrap, const Request& request) {
  ConnectorMemory& memory = *memory_;
  if (const auto shortage = std::exchange(memory.mpi_shortage, std::nullopt); shortage && bootstrap.rank() == 0) {
    request.log.warn(text(*shortage, " It uses the folder for temporary files instead. ", kDevShmFix));
  }
  const std::pair purpose{request.settings.transport, request.gpu >= 0};
  if (std::exchange(memory.purpose, purpose) != purpose) memory.history = {.bound_to = memory.history.bound_to};
  std::unique_ptr<Communicator> communicator = Ladder{memory, bootstrap, request}.connect();
  memory.idle_probes.clear();
  return communicator;
}

}  // namespace lockstep
