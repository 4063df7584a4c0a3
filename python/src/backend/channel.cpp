#include "python/src/backend/channel.h"

#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/secret.h"
#include "base/text.h"
#include "collectives/connect.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <c10/cuda/CUDAStream.h>

#include "collectives/nccl/nccl_communicator.h"
#include "kernels/cuda/cuda_device.h"
#endif

namespace lockstep::backend {
namespace {

class StoreBootstrap final : public Bootstrap {
 public:
  StoreBootstrap(Group& group, Route route)
      : group_(group), prefix_(text(group.prefix, route.device, '/', route.from, '/', route.to, '/')) {
    if (route.from == Route::kEveryone) return;
    rank_ = group.rank == route.from ? 0 : 1;
    size_ = 2;
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::vector<std::string> all_gather(const std::string& mine) override { return share(mine, size()); }
  std::string broadcast(const std::string& rank_zeros) override { return share(rank_zeros, 1).front(); }

 private:
  // What each of the first `speakers` ranks has to say.
  std::vector<std::string> share(const std::string& mine, int speakers) {
    ++round_;
    std::vector<std::string> keys(speakers);
    for (int rank = 0; rank < speakers; ++rank) keys[rank] = text(prefix_, round_, '/', rank);
    // Some stores take an empty value for a missing one.
    if (rank_ < speakers) group_.store->set(keys[rank_], '=' + mine);
    await(keys);
    std::vector<std::string> all;
    for (const auto& value : group_.store->multiGet(keys)) all.emplace_back(value.begin() + 1, value.end());
    return all;
  }

  // The store's own wait cannot be aborted, and shuts out the other lanes, whose keys a peer may need first.
  void await(const std::vector<std::string>& keys) {
    constexpr Seconds kLongestPause{0.02};
    const Deadline deadline = Deadline::after(group_.timeout);
    for (Seconds pause{1e-4}; !group_.store->check(keys); pause = std::min(1.5 * pause, kLongestPause)) {
      group_.abort.throw_if_raised();
      if (deadline.passed()) {
        std::vector<std::size_t> missing;
        for (std::size_t rank = 0; rank < keys.size(); ++rank) {
          if (!group_.store->check({keys[rank]})) missing.push_back(rank);
        }
        if (missing.empty()) return;
        throw GroupError{text("waited ", group_.timeout.count(), " s for rank ", joined(missing, " and rank "),
                              " to connect. Read its log first; if it is only slow, raise the group's timeout.")};
      }
      std::this_thread::sleep_for(pause);
    }
  }

  Group& group_;
  std::string prefix_;
  int rank_ = group_.rank;
  int size_ = group_.size;
  int round_ = 0;
};

std::unique_ptr<Communicator> connect(Group& group, Route route, std::optional<c10::Stream> stream) {
  StoreBootstrap bootstrap{group, route};
  const Patience patience{.timeout = group.timeout, .abort = &group.abort};
  if (stream) {
#ifdef LOCKSTEP_WITH_CUDA
    return connect_nccl(bootstrap, make_cuda_device(stream->device_index(), c10::cuda::CUDAStream{*stream}.stream()),
                        patience);
#else
    throw InputError{"this build of Lockstep has no CUDA. Build it again with LOCKSTEP_CUDA=ON."};
#endif
  }
  const ConnectOptions options{.patience = patience, .token = bootstrap.broadcast(random_token())};
  return (group.tcp_only ? connect_tcp : connect_automatically)(bootstrap, options, group.console);
}

}  // namespace

// A group that is destroyed and made again has the same store, with the keys of the last one still in it.
Group::Group(GroupOptions options)
    : GroupOptions(std::move(options)), prefix(text("lockstep/", (store->add("lockstep/joined", 1) - 1) / size, '/')) {}

Channel::Channel(Group& group, Route route, std::optional<c10::Stream> stream)
    : communicator(connect(group, route, stream)) {
  values.barrier();  // The rank that serves the store may exit as soon as its own part is done.
}

}  // namespace lockstep::backend
