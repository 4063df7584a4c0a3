// Transfers between the ranks of a host. A sender copies piece after piece into its outbox and leaves each receiver a
// note, so the two copies overlap, and bytes that go to several peers are staged once. Bytes of an allocate()d buffer
// are not staged at all.
#pragma once

#include <optional>

#include "collectives/shm/context.h"
#include "collectives/shm/shared_buffers.h"

namespace lockstep::shm {

class Mailbox {
 public:
  Mailbox(ShmContext& room, const SharedBuffers& buffers) : context_(room), buffers_(buffers), peers_(room.size()) {}

  // Peers are given by place. No transfer names this rank.
  void exchange(std::span<const Send> sends, std::span<const Receive> receives);

 private:
  struct Peer {
    std::optional<std::span<const std::byte>> outgoing;  // What is left of the current send.
    std::optional<std::span<std::byte>> incoming;
    std::size_t next_send = 0;  // Where the search for the following one starts.
    std::size_t next_receive = 0;
    std::uint64_t lent_until = 0;  // Until it has taken this many notes, it reads the caller's memory.
  };

  bool advance();  // Returns whether anything moved.
  bool post(int to);
  bool take(int from);
  void leave_note(int to, Note note);
  void load_next(int place);

  [[nodiscard]] int unfinished_peer() const;  // Negative if there is none.
  [[nodiscard]] bool lane_is_full(int to) const;
  [[nodiscard]] const std::byte* source_of(const Note& note, int from) const;

  ShmContext& context_;
  const SharedBuffers& buffers_;
  std::vector<Peer> peers_;
  std::span<const Send> sends_;
  std::span<const Receive> receives_;
};

}  // namespace lockstep::shm
