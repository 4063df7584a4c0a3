#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "collectives/call_signature.h"
#include "collectives/communicator.h"

namespace lockstep {

// A send or a receive that has been started.
struct Transfer {
  int peer = 0;
  bool outgoing = false;
  std::uint64_t number = 0;  // Counts from 1 for each peer and direction. Zero stands for a transfer of nothing.
};

// Bytes between two different ranks. The nth send to a peer meets that peer's nth receive, which has the same size.
// Bytes are borrowed until the transfer has been waited for, or until any call throws GroupError.
//
// Within a call, its signature goes ahead of the first bytes to each peer, so no data of another call is accepted. It
// also goes round a ring, which each rank reads before it waits for anything else. So ranks that differ find out even
// if they only send, or only wait for each other.
class Transport {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] virtual bool has_arrivals() { return false; }  // Bytes for which no receive has been started.

  // The ring's members name their neighbours in it. Other ranks name none.
  void begin_call(const CallSignature& call, int previous = kNobody, int next = kNobody);
  void end_call();

  [[nodiscard]] Transfer send(int to, std::span<const std::byte> bytes);
  [[nodiscard]] Transfer receive(int from, std::span<std::byte> bytes);

  // Moves every started transfer along until this one has finished, and those before it with its peer and direction.
  void wait(Transfer transfer);

  // Its sizes are no part of a signature, so each transfer's goes ahead of it.
  void exchange(std::span<const Send> sends, std::span<const Receive> receives);

 private:
  static constexpr int kNobody = -1;

  struct Contact {
    std::uint64_t told = 0;  // The last of this rank's calls in which it was sent the signature.
    std::uint64_t asked = 0;
    std::uint64_t unread = 0;  // The receive of its signature, until that is compared.
    CallSignature call;
  };

  virtual std::uint64_t start_send(int to, std::span<const std::byte> bytes) = 0;
  // The same, but the bytes may stay until the next send to that peer or the next wait, and then share its packet.
  virtual std::uint64_t queue_send(int to, std::span<const std::byte> bytes) { return start_send(to, bytes); }
  virtual std::uint64_t start_receive(int from, std::span<std::byte> bytes) = 0;
  virtual void finish(Transfer transfer) = 0;
  virtual void abandon() {}  // Lets go of all borrowed bytes, as an error is about to be thrown.

  std::uint64_t tell(int to);
  void ask(int from);
  void compare(int peer);

  std::uint64_t bytes_sent_ = 0;
  std::vector<Transfer> started_;
  std::vector<std::uint64_t> lengths_;

  bool in_call_ = false;
  std::uint64_t calls_ = 0;
  CallSignature call_;
  int previous_ = kNobody;
  Transfer to_next_;
  std::vector<Contact> contacts_;  // By rank.
};

}  // namespace lockstep
