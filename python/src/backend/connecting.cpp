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

std::string key_of(const Group& group, std::string_view topic, int round, int speaker) {
  return text(group.prefix, topic, '/', round, '/', speaker);
}

class StoreBootstrap final : public Bootstrap {
 public:
  StoreBootstrap(Group& group, std::string topic, int rank, int size)
      : group_(group), topic_(std::move(topic)), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::vector<std::string> all_gather(const std::string& mine) override { return share(mine, size()); }
  std::string broadcast(const std::string& rank_zeros) override { return share(rank_zeros, 1).front(); }

  void wait_at_least(Seconds timeout) { timeout_ = std::max(timeout_, timeout); }

 private:
  // What each of the first `speakers` ranks has to say.
  std::vector<std::string> share(const std::string& mine, int speakers) {
    ++round_;
    std::vector<std::string> keys(speakers);
    for (int rank = 0; rank < speakers; ++rank) keys[rank] = key_of(group_, topic_, round_, rank);
    // Some stores take an empty value for a missing one.
    if (rank_ < speakers) group_.store->set(keys[rank_], '=' + mine);
    if (const std::vector<int> missing = group_.await(keys, timeout_); !missing.empty()) {
      throw GroupError{text("waited ", timeout_.count(), " s for rank ", joined(missing, " and rank "),
                            " to connect. Read its log first; if it is only slow, raise the group's timeout.")};
    }
    std::vector<std::string> all;
    for (const auto& value : group_.store->multiGet(keys)) all.emplace_back(value.begin() + 1, value.end());
    return all;
  }

  Group& group_;
  std::string topic_;
  int rank_;
  int size_;
  int round_ = 0;
  Seconds timeout_ = group_.timeout;
};

Opener host_opener(bool tcp_only) {
  return [tcp_only](Bootstrap& bootstrap, Patience patience, Log& log) {
    const ConnectOptions options{.patience = patience, .token = bootstrap.broadcast(random_token())};
    return (tcp_only ? connect_tcp : connect_automatically)(bootstrap, options, log);
  };
}

// The place of the first way that passes the start-up test.
std::size_t choose_way(std::vector<Way> ways, Group& group, StoreBootstrap& bootstrap, Seconds deadline) {
  if (group.size == 1) return 0;
  const std::vector<std::string> hosts = bootstrap.all_gather(group.startup_test ? host_name() : "");
  if (std::ranges::find(hosts, "") != hosts.end()) return 0;
  bootstrap.wait_at_least(3 * deadline);  // Those who finish early wait there for those who stall.
  for (Way& way : ways) {
    way.test = [&] { return try_out(way.open, bootstrap, {deadline, &group.abort}, hosts); };
  }
  return &find_working_way(ways, group.rank, group.console) - ways.data();
}

// TCP connects a pair on first use, and until then neither rank would notice that the other has left. Then all wait for
// all, since the rank that serves the store may exit as soon as its own part is done.
std::unique_ptr<Communicator> open_hosts(Group& group, Bootstrap& bootstrap) {
  auto hosts = host_opener(group.tcp_only)(bootstrap, {group.timeout, &group.abort}, group.console);
  std::array<std::byte, 2> greetings{};
  for (const int mask : pairing_masks(hosts->size())) {
    const Send send{hosts->rank() ^ mask, {&greetings.front(), 1}};
    const Receive receive{send.to, {&greetings.back(), 1}};
    const std::size_t transfers = send.to < hosts->size() ? 1 : 0;
    hosts->exchange({&send, transfers}, {&receive, transfers});
  }
  HostValues{*hosts}.barrier();
  return hosts;
}

}  // namespace

std::unique_ptr<Communicator> connect_hosts(Group& group, Route route) {
  if (route.from != Route::kEveryone) {
    StoreBootstrap pair{group, topic_of(route), group.rank == route.from ? 0 : 1, 2};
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
  StoreBootstrap everyone{group, "hosts", group.rank, group.size};
  if (choose_way(std::move(ways), group, everyone, kHostTestDeadline) != 0) group.tcp_only = true;
  return open_hosts(group, everyone);
}

bool is_connecting(const Group& group, Route route) {
  return group.store->check({key_of(group, topic_of(route), 1, 0)});
}

#ifdef LOCKSTEP_WITH_CUDA

CardLinks connect_cards(Group& group, c10::Stream stream, const std::function<void(const std::string&)>& before_abort) {
  constexpr Seconds kCardTestDeadline{60};  // It covers NCCL's start too.
  const auto card = [&] { return make_cuda_device(stream.device_index(), c10::cuda::CUDAStream{stream}.stream()); };
  const Opener nccl = [&](Bootstrap& bootstrap, Patience patience, Log&) {
    return connect_nccl(bootstrap, card(), patience);
  };
  const Opener staged = [&](Bootstrap& bootstrap, Patience patience, Log& log) {
    return stage_through_host(host_opener(group.tcp_only)(bootstrap, patience, log), card(), patience);
  };
  const std::vector<Way> ways{
      {.name = "NCCL",
       .open = nccl,
       .remedy = "`lockstep doctor` looks for the cause, and tells whether NCCL_P2P_DISABLE=1 avoids it."},
      {.name = "copies through the host", .open = staged, .remedy = "Check nvidia-smi and the kernel's log."}};

  StoreBootstrap everyone{group, "cards", group.rank, group.size};
  const Patience patience{group.timeout, &group.abort};
  CardLinks links;
  links.cards = choose_way(ways, group, everyone, kCardTestDeadline) == 0
                    ? connect_nccl(everyone, card(), patience, before_abort)
                    : staged(everyone, patience, group.console);
  links.hosts = open_hosts(group, everyone);
  return links;
}

#else

CardLinks connect_cards(Group& /*group*/, c10::Stream /*stream*/,
                        const std::function<void(const std::string&)>& /*before_abort*/) {
  throw InputError{"this build of Lockstep has no CUDA. Build it again with LOCKSTEP_CUDA=ON."};
}

#endif

}  // namespace lockstep::backend
