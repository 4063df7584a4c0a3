#include "collectives/shm/shared_memory.h"

#include <algorithm>
#include <system_error>

#include "base/text.h"
#include "collectives/host_communicator.h"
#include "collectives/host_values.h"
#include "collectives/shm/mailbox.h"
#include "collectives/shm/reducer.h"

namespace lockstep {
namespace {

using namespace shm;

// Makes a segment on each of `ranks`, and maps them all. `all_gather` reaches those ranks, and perhaps others.
template <class AllGather>
std::vector<Segment> share_segments(std::size_t bytes, std::span<const int> ranks, int local_rank,
                                    AllGather all_gather) {
  std::vector<Segment> segments(ranks.size());
  const auto on_all_ranks = [&](auto attempt) {
    std::string outcome;
    try {
      outcome = attempt();
    } catch (const std::system_error& error) {
      outcome = text('!', error.what());
    }
    std::vector<std::string> outcomes = all_gather(outcome);
    for (const std::string& theirs : outcomes) {
      if (theirs.starts_with('!')) throw SharedMemoryUnavailable{theirs.substr(1)};
    }
    return outcomes;
  };

  const std::vector<std::string> addresses = on_all_ranks([&] {
    segments[local_rank] = Segment::create(bytes);
    const auto [pid, descriptor, inode] = segments[local_rank].address();
    return text(pid, ' ', descriptor, ' ', inode);
  });
  on_all_ranks([&] {
    for (int peer = 0; peer < std::ssize(ranks); ++peer) {
      if (peer == local_rank) continue;
      SegmentAddress address;
      std::istringstream{addresses[ranks[peer]]} >> address.pid >> address.descriptor >> address.inode;
      segments[peer] = Segment::open(address, bytes);
    }
    return std::string{};
  });
  return segments;
}

class SharedMemoryCommunicator final : public HostCommunicator {
 public:
  SharedMemoryCommunicator(ShmContext context, Log& log)
      : HostCommunicator(context.local_rank(), context.size(), context.limits()),
        context_(std::move(context)),
        log_(log) {}

  [[nodiscard]] std::string transport() const override { return "shm"; }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return reducer_.algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return bytes_sent_; }
  [[nodiscard]] bool is_awaited() override { return context_.is_awaited(); }

  [[nodiscard]] Buffer allocate(std::size_t bytes) override {
    if (bytes == 0 || size() == 1) return HostCommunicator::allocate(bytes);
    unmap_released_buffers();
    try {
      return device().meter().count(allocate_shared(bytes));
    } catch (const SharedMemoryUnavailable& error) {
      if (rank() == 0) log_.warn(text(error.what(), ". Using private memory instead, which is slower to reduce."));
      return HostCommunicator::allocate(bytes);
    }
  }

  [[nodiscard]] std::vector<std::byte*> copies_of(const std::byte* buffer, std::size_t read) override {
    const SharedBuffer* const shared = locate(buffers_, rank(), {buffer, read}).buffer;
    if (shared == nullptr) return {};
    bytes_sent_ += read * (size() - 1);
    std::vector<std::byte*> copies(size());
    std::ranges::transform(shared->copies, copies.begin(), &Segment::data);
    return copies;
  }

 private:
  Buffer allocate_shared(std::size_t bytes) {
    HostValues values{*this};
    std::vector<Segment> copies = share_segments(bytes, ranks_up_to(size()), rank(),
                                                 [&](const std::string& mine) { return values.all_gather(mine); });
    for (Segment& copy : copies) copy.close_descriptor();
    const auto buffer = buffers_.emplace_back(std::make_shared<SharedBuffer>());
    buffer->id = ++allocations_;
    buffer->bytes = bytes;
    buffer->copies = std::move(copies);
    // Discarding zeroes the pages for all who map them, such as the parent of a forked process.
    const auto release = [buffer, own = rank(), owner = ::getpid(), has_failed = context_.has_failed()](std::byte*) {
      if (::getpid() == owner && !*has_failed) buffer->copies[own].discard();
      buffer->released = true;
    };
    return {buffer->copies[rank()].data(), bytes, release};
  }

  void unmap_released_buffers() {
    std::vector<std::int64_t> holders;
    for (const auto& buffer : buffers_) holders.push_back(buffer->released ? 0 : 1);
    HostValues{*this}.sum(holders);
    auto buffer = buffers_.begin();
    for (const std::int64_t count : holders) buffer = count == 0 ? buffers_.erase(buffer) : std::next(buffer);
  }

  void announce(const CallSignature& call) override { context_.announce(call); }
  void confirm() override { context_.confirm(); }
  void sum_with_peers(Elements elements) override { bytes_sent_ += reducer_.all_reduce(elements); }

  void broadcast_to_peers(std::span<std::byte> bytes, int root) override {
    if (rank() != root) return exchange_with_peers({}, std::array{Receive{root, bytes}});
    to_everyone_.clear();
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != root) to_everyone_.push_back({peer, bytes});
    }
    exchange_with_peers(to_everyone_, {});
  }

  void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) override {
    mailbox_.exchange(sends, receives);
    for (const Send& send : sends) bytes_sent_ += send.bytes.size();
  }

  ShmContext context_;
  Log& log_;
  SharedBuffers buffers_;
  Reducer reducer_{context_, buffers_};
  Mailbox mailbox_{context_, buffers_};
  std::vector<Send> to_everyone_;
  std::uint64_t allocations_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> connect_within_hosts(Bootstrap& bootstrap, const Topology& topology, Patience limits,
                                                   Log& log) {
  const std::vector<int>& ranks = topology.ranks_on_host_of(bootstrap.rank());
  const auto local_rank = static_cast<int>(std::ranges::find(ranks, bootstrap.rank()) - ranks.begin());
  std::vector<Segment> segments = share_segments(RankRegion::bytes_for(ranks.size()), ranks, local_rank,
                                                 [&](const std::string& mine) { return bootstrap.all_gather(mine); });
  ShmContext context{{.ranks = ranks, .local_rank = local_rank, .limits = limits, .spin = topology.spin},
                     std::move(segments)};
  return std::make_unique<SharedMemoryCommunicator>(std::move(context), log);
}

}  // namespace lockstep
