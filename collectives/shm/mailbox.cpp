#include "collectives/shm/mailbox.h"

#include <algorithm>

namespace lockstep::shm {
namespace {

template <class Bytes>
void consume(std::optional<Bytes>& rest, std::size_t bytes) {
  rest = bytes < rest->size() ? std::optional{rest->subspan(bytes)} : std::nullopt;
}

}  // namespace

void Mailbox::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  sends_ = sends;
  receives_ = receives;
  for (int other = 0; other < context_.size(); ++other) {
    peers_[other] = {};
    load_next(other);
  }
  if (!context_.is_confirmed()) {  // Post the first chunks now, to overlap with the comparison of signatures.
    for (int distance = 1; distance < context_.size(); ++distance)
      post((context_.local_rank() + distance) % context_.size());
    context_.confirm();
  }
  for (int peer = unfinished_peer(); peer >= 0; peer = unfinished_peer()) {
    context_.await(peer, ShmContext::WokenBy::kAnyPeer, context_.spin(),
                   [&] { return advance() || unfinished_peer() != peer; });
  }
}

bool Mailbox::advance() {
  bool moved = false;
  for (int distance = 1; distance < context_.size(); ++distance) {
    moved |= post((context_.local_rank() + distance) % context_.size());
    moved |= take((context_.local_rank() + context_.size() - distance) % context_.size());
  }
  return moved;
}

bool Mailbox::post(int to) {
  if (!peers_[to].outgoing || queue_is_full(to)) return false;
  const std::span<const std::byte> rest = *peers_[to].outgoing;
  RankRegion& region = context_.region(context_.local_rank());

  if (const auto [buffer, offset] = locate(buffers_, context_.local_rank(), rest); buffer != nullptr) {
    enqueue(to, {.buffer = buffer->id, .offset = offset, .bytes = rest.size(), .rest = rest.size()});
    peers_[to].borrowed_until = region.queue_to(to).posted.load(std::memory_order_relaxed);
    return true;
  }

  // Peers that get the same bytes keep pace with the slowest of them, so that they go on sharing slots.
  const auto shares = [&](int other) {
    const auto& due = peers_[other].outgoing;
    return due && due->data() == rest.data() && due->size() == rest.size();
  };
  std::uint32_t readers = 0;
  for (int other = 0; other < context_.size(); ++other) {
    if (!shares(other)) continue;
    if (queue_is_full(other)) return false;
    ++readers;
  }
  const auto slot =
      std::ranges::find_if(region.readers, [](const RankRegion::Readers& left) { return left.count == 0; });
  if (slot == region.readers.end()) return false;

  const Chunk chunk{.buffer = 0,
                    .offset = (slot - region.readers.begin()) * RankRegion::kSlotBytes,
                    .bytes = std::min(rest.size(), RankRegion::kSlotBytes),
                    .rest = rest.size()};
  std::copy_n(rest.data(), chunk.bytes, &region.outbox[chunk.offset]);
  slot->count.store(readers, std::memory_order_relaxed);
  for (int other = 0; other < context_.size(); ++other) {
    if (shares(other)) enqueue(other, chunk);
  }
  return true;
}

void Mailbox::enqueue(int to, Chunk chunk) {
  ChunkQueue& queue = context_.region(context_.local_rank()).queue_to(to);
  const std::uint64_t posted = queue.posted.load(std::memory_order_relaxed);
  queue.chunks[posted % ChunkQueue::kCapacity] = chunk;
  queue.posted.store(posted + 1);
  context_.wake(to);
  consume(peers_[to].outgoing, chunk.bytes);
  load_next(to);
}

bool Mailbox::take(int from) {
  std::optional<std::span<std::byte>>& rest = peers_[from].incoming;
  if (!rest) return false;
  RankRegion& region = context_.region(from);
  ChunkQueue& queue = region.queue_to(context_.local_rank());
  const std::uint64_t taken = queue.taken.load(std::memory_order_relaxed);
  if (queue.posted.load() == taken) return false;

  const Chunk chunk = queue.chunks[taken % ChunkQueue::kCapacity];
  if (chunk.rest != rest->size()) {
    throw lengths_differ(context_.global_rank(from), chunk.rest, context_.global_rank(), rest->size());
  }
  std::copy_n(source_of(chunk, from), chunk.bytes, rest->data());
  if (chunk.buffer == 0) region.readers[chunk.offset / RankRegion::kSlotBytes].count.fetch_sub(1);
  queue.taken.store(taken + 1);
  context_.wake(from);
  consume(rest, chunk.bytes);
  load_next(from);
  return true;
}

void Mailbox::load_next(int other) {
  Peer& peer = peers_[other];
  for (; !peer.outgoing && peer.next_send < sends_.size(); ++peer.next_send) {
    if (sends_[peer.next_send].to == other) peer.outgoing = sends_[peer.next_send].bytes;
  }
  for (; !peer.incoming && peer.next_receive < receives_.size(); ++peer.next_receive) {
    if (receives_[peer.next_receive].from == other) peer.incoming = receives_[peer.next_receive].bytes;
  }
}

int Mailbox::unfinished_peer() const {
  RankRegion& region = context_.region(context_.local_rank());
  int blocked = -1;  // A peer whose send only lacks a free slot is returned last, as it is not the cause.
  for (int other = 0; other < context_.size(); ++other) {
    const Peer& peer = peers_[other];
    if (peer.incoming || (peer.borrowed_until != 0 && region.queue_to(other).taken < peer.borrowed_until)) return other;
    if (peer.outgoing && (blocked < 0 || queue_is_full(other))) blocked = other;
  }
  return blocked;
}

bool Mailbox::queue_is_full(int to) const {
  const ChunkQueue& queue = context_.region(context_.local_rank()).queue_to(to);
  return queue.posted.load(std::memory_order_relaxed) - queue.taken.load() == ChunkQueue::kCapacity;
}

const std::byte* Mailbox::source_of(const Chunk& chunk, int from) const {
  if (chunk.buffer == 0) return &context_.region(from).outbox[chunk.offset];
  return (*std::ranges::find(buffers_, chunk.buffer, &SharedBuffer::id))->copies[from].data() + chunk.offset;
}

}  // namespace lockstep::shm
