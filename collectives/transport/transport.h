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

// Moves bytes between two different ranks. The nth send to a peer matches that peer's nth receive, of the same size.
// Bytes are borrowed until the transfer has been waited for, or until any call throws GroupError.
//
// Within a call, its signature precedes the first bytes to each peer, so no data of another call is accepted. Each rank
// also sends it to the next in a ring, and checks the previous rank's before it waits for anything else. So ranks in
// different calls find out even if they only send, or only wait for each other.
class Transport {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] virtual bool has_arrivals() { return false; }  // Whether bytes await a receive on this rank.

  // Members of the ring pass their neighbours in it. Other ranks pass none.
  void begin_call(const CallSignature& call, int previous = kNobody, int next = kNobody);
  void end_call();

  [[nodiscard]] Transfer send(int to, std::span<const std::byte> bytes);
  [[nodiscard]] Transfer receive(int from, std::span<std::byte> bytes);

  // Advances all started transfers until this one has finished, and the earlier ones of the same peer and direction.
  void wait(Transfer transfer);

  // The signature does not cover an exchange's sizes, so each transfer is preceded by its length.
  void exchange(std::span<const Send> sends, std::span<const Receive> receives);

 private:
  static constexpr int kNobody = -1;

  struct PeerCall {
    std::uint64_t sent_in = 0;  // The last of this rank's calls whose signature was sent to the peer.
    std::uint64_t received_in = 0;
    std::uint64_t unread = 0;  // The number of the receive of the peer's signature, until that is compared.
    CallSignature call;
  };

  virtual std::uint64_t start_send(int to, std::span<const std::byte> bytes) = 0;
  // Like start_send(), but the bytes may be held until the next send to that peer or the next wait, to share a packet.
  virtual std::uint64_t queue_send(int to, std::span<const std::byte> bytes) { return start_send(to, bytes); }
  virtual std::uint64_t start_receive(int from, std::span<std::byte> bytes) = 0;
  virtual void finish(Transfer transfer) = 0;
  virtual void abandon() {}  // Releases all borrowed bytes, before an error is thrown.

  std::uint64_t send_signature(int to);
  void receive_signature(int from);
  void compare(int peer);

  std::uint64_t bytes_sent_ = 0;
  std::vector<Transfer> started_;
  std::vector<std::uint64_t> lengths_;

  bool in_call_ = false;
  std::uint64_t calls_ = 0;
  CallSignature call_;
  int previous_ = kNobody;
  Transfer to_next_;
  std::vector<PeerCall> peer_calls_;  // By rank.
};

}  // namespace lockstep
