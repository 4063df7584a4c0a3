#include "python/src/backend/connecting.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/host.h"
#include "base/secret.h"
#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/host_values.h"
#include "collectives/pairing.h"
#include "collectives/staged.h"
#include "collectives/startup/fallback.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "collectives/nccl/nccl_communicator.h"
#include "kernels/cuda/cuda_device.h"
#endif

namespace lockstep::backend {
namespace {

// How long a call of the start-up test may make no progress.
constexpr Seconds kHostTestDeadline{5};

std::string topic_of(Route route) { return text(route.from, '/', route.to); }

class StoreBootstrap final : public Bootstrap {
 public:
  StoreBootstrap(GroupContext& group, std::string topic, Route route = {})
      : group_(group), topic_(std::move(topic)), route_(route) {}

  [[nodiscard]] int rank() const override { return is_pair() ? (group_.rank == route_.from ? 0 : 1) : group_.rank; }
  [[nodiscard]] int size() const override { return is_pair() ? 2 : group_.size; }

  std::vector<std::string> all_gather(const std::string& mine) override { return share(mine, size()); }
  std::string broadcast(const std::string& rank_zeros) override { return share(rank_zeros, 1).front(); }

  void wait_at_least(Seconds timeout) { timeout_ = std::max(timeout_, timeout); }

 private:
  [[nodiscard]] bool is_pair() const { return route_.from != Route::kEveryone; }

  // Returns the value of each of the first `senders` ranks.
  std::vector<std::string> share(const std::string& mine, int senders) {
    const std::vector<std::string> keys = group_.keys_for(text(topic_, '/', ++round_), senders);
    // The prefix is there because some stores take an empty value for a missing one.
    if (rank() < senders) group_.store->set(keys[rank()], '=' + mine);
    if (std::vector<int> missing = group_.await(keys, timeout_); !missing.empty()) {
      for (int& peer : missing) peer = route_.group_rank(peer);
      throw GroupError{text("waited ", timeout_.count(), " s for rank ", joined(missing, " and rank "),
                            " to connect. Read its log first; if it is only slow, raise the group's timeout.")};
    }
    std::vector<std::string> all;
    for (const auto& value : group_.store->multiGet(keys)) all.emplace_back(value.begin() + 1, value.end());
    return all;
  }

  GroupContext& group_;
  std::string topic_;
  Route route_;
  int round_ = 0;
  Seconds timeout_ = group_.timeout;
};

Opener host_opener(bool tcp_only) {
  return [tcp_only](Bootstrap& bootstrap, Patience limits, Log& log) {
    const ConnectOptions options{.patience = limits, .token = bootstrap.broadcast(random_token())};
    return (tcp_only ? connect_tcp : connect_automatically)(bootstrap, options, log);
  };
}

// Returns the index of the first transport that passes the start-up test.
std::size_t choose_transport(std::vector<Way> ways, GroupContext& group, StoreBootstrap& bootstrap, Seconds deadline) {
  if (group.size == 1) return 0;
  const std::vector<std::string> hosts = bootstrap.all_gather(group.startup_test ? host_name() : "");
  if (std::ranges::find(hosts, "") != hosts.end()) return 0;
  bootstrap.wait_at_least(3 * deadline);  // Ranks that finish early wait in the bootstrap for any that stall.
  for (Way& way : ways) {
    way.test = [&] { return try_out(way.open, bootstrap, {deadline, &group.abort}, hosts); };
  }
  return &find_working_way(ways, group.rank, group.console) - ways.data();
}

// Pairs exchange a byte now, since TCP connects on first use and until then cannot detect a peer's exit. It
// ends with a barrier, since the rank that serves the store may exit as soon as its own part is done.
std::unique_ptr<Communicator> open_hosts(GroupContext& group, Bootstrap& bootstrap) {
  auto hosts = host_opener(group.tcp_only)(bootstrap, {group.timeout, &group.abort}, group.console);
  std::array<std::byte, 2> bytes{};
  for (const int mask : pairing_masks(hosts->size())) {
    const Send send{hosts->rank() ^ mask, {&bytes.front(), 1}};
    const Receive receive{send.to, {&bytes.back(), 1}};
    const std::size_t transfers = send.to < hosts->size() ? 1 : 0;
    hosts->exchange({&send, transfers}, {&receive, transfers});
  }
  HostValues{*hosts}.barrier();
  return hosts;
}

}  // namespace

std::unique_ptr<Communicator> connect_hosts(GroupContext& group, Route route) {
  if (route.from != Route::kEveryone) {
    StoreBootstrap pair{group, topic_of(route), route};
    return open_hosts(group, pair);
  }
  const std::string check_hosts = "`lockstep doctor` checks the hosts and the paths between them.";
  std::vector<Way> ways{{.name = "TCP",
                         .open = host_opener(true),
                         .remedy = "Check firewalls, and that all links have the same MTU. " + check_hosts}};
  if (!group.tcp_only) {
    ways.insert(ways.begin(),
                {.name = "shared memory within hosts", .open = host_opener(false), .remedy = check_hosts});
  }
  StoreBootstrap everyone{group, "hosts"};
  if (choose_transport(std::move(ways), group, everyone, kHostTestDeadline) != 0) group.tcp_only = true;
  return open_hosts(group, everyone);
}

bool is_connecting(const GroupContext& group, Route route) {
  return group.store->check(group.keys_for(topic_of(route) + "/1", 1));
}

#ifdef LOCKSTEP_WITH_CUDA

GpuCommunicators connect_gpus(GroupContext& group, c10::Stream stream,
                              const std::function<void(const std::string&)>& before_abort) {
  constexpr Seconds kGpuTestDeadline{60};  // It covers NCCL's start too.
  const auto gpu = [&] { return make_cuda_device(stream.device_index(), c10::cuda::CUDAStream{stream}.stream()); };
  const Opener nccl = [&](Bootstrap& bootstrap, Patience limits, Log&) {
    return connect_nccl(bootstrap, gpu(), limits);
  };
  const Opener staged = [&](Bootstrap& bootstrap, Patience limits, Log& log) {
    return stage_through_host(host_opener(group.tcp_only)(bootstrap, limits, log), gpu(), limits);
  };
  const std::vector<Way> ways{
      {.name = "NCCL",
       .open = nccl,
       .remedy = "`lockstep doctor` looks for the cause, and tells whether NCCL_P2P_DISABLE=1 avoids it."},
      {.name = "copies through the host", .open = staged, .remedy = "Check nvidia-smi and the kernel's log."}};

  StoreBootstrap everyone{group, "cards"};
  const Patience limits{group.timeout, &group.abort};
  GpuCommunicators made;
  made.gpus = choose_transport(ways, group, everyone, kGpuTestDeadline) == 0
                  ? connect_nccl(everyone, gpu(), limits, before_abort)
                  : staged(everyone, limits, group.console);
  made.hosts = open_hosts(group, everyone);
  return made;
}

#else

GpuCommunicators connect_gpus(GroupContext& /*group*/, c10::Stream /*stream*/,
                              const std::function<void(const std::string&)>& /*before_abort*/) {
  throw InputError{"this build of Lockstep has no CUDA. Build it again with LOCKSTEP_CUDA=ON."};
}

#endif

}  // namespace lockstep::backend
