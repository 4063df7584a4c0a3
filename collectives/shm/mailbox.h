// Point-to-point transfers between the ranks of a host. A sender copies the data into its outbox a chunk at a time, and
// queues each chunk for its receivers. So the copies in and out overlap, and bytes that go to several peers are staged
// once. Receivers read an allocate()d buffer in place.
#pragma once

#include <optional>

#include "collectives/shm/context.h"
#include "collectives/shm/shared_buffers.h"

namespace lockstep::shm {

class Mailbox {
 public:
  Mailbox(ShmContext& context, const SharedBuffers& buffers)
      : context_(context), buffers_(buffers), peers_(context.size()) {}

  // Peers are given by local rank. No transfer names this rank.
  void exchange(std::span<const Send> sends, std::span<const Receive> receives);

 private:
  struct Peer {
    std::optional<std::span<const std::byte>> outgoing;  // What is left of the current send.
    std::optional<std::span<std::byte>> incoming;
    std::size_t next_send = 0;  // Where the search for this peer's next send starts.
    std::size_t next_receive = 0;
    std::uint64_t borrowed_until = 0;  // The peer reads the caller's memory until it has taken this many chunks.
  };

  bool advance();  // Returns whether anything moved.
  bool post(int to);
  bool take(int from);
  void enqueue(int to, Chunk chunk);
  void load_next(int other);

  [[nodiscard]] int unfinished_peer() const;  // Negative if there is none.
  [[nodiscard]] bool queue_is_full(int to) const;
  [[nodiscard]] const std::byte* source_of(const Chunk& chunk, int from) const;

  ShmContext& context_;
  const SharedBuffers& buffers_;
  std::vector<Peer> peers_;
  std::span<const Send> sends_;
  std::span<const Receive> receives_;
};

}  // namespace lockstep::shm
