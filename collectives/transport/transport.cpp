#include "collectives/transport/transport.h"

#include <utility>

namespace lockstep {

void Transport::begin_call(const CallSignature& call, int previous, int next) {
  peer_calls_.resize(size());
  in_call_ = true;
  ++calls_;
  call_ = call;
  previous_ = previous;
  if (previous != kNobody) receive_signature(previous);
  to_next_ = {next, true, next == kNobody ? 0 : send_signature(next)};
}

void Transport::end_call() {
  compare(previous_);
  wait(to_next_);
  in_call_ = false;
}

Transfer Transport::send(int to, std::span<const std::byte> bytes) {
  if (bytes.empty()) return {to, true};
  bytes_sent_ += bytes.size();
  send_signature(to);
  return {to, true, start_send(to, bytes)};
}

Transfer Transport::receive(int from, std::span<std::byte> bytes) {
  if (bytes.empty()) return {from, false};
  receive_signature(from);
  return {from, false, start_receive(from, bytes)};
}

void Transport::wait(Transfer transfer) {
  if (transfer.number == 0) return;
  compare(previous_);
  if (!transfer.outgoing) compare(transfer.peer);
  finish(transfer);
}

void Transport::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  started_.clear();
  lengths_.resize(receives.size() + sends.size());
  std::uint64_t* length = lengths_.data();
  for (const auto& [from, bytes] : receives) {
    started_.push_back(receive(from, std::as_writable_bytes(std::span{length++, 1})));
    started_.push_back(receive(from, bytes));
  }
  for (const auto& [to, bytes] : sends) {
    *length = bytes.size();
    send_signature(to);
    started_.push_back({to, true, queue_send(to, std::as_bytes(std::span{length++, 1}))});
    started_.push_back(send(to, bytes));
  }
  for (std::size_t index = 0; const auto& [from, bytes] : receives) {
    wait(started_[2 * index]);
    if (const std::uint64_t sent = lengths_[index++]; sent != bytes.size()) {
      abandon();
      throw lengths_differ(from, sent, rank(), bytes.size());
    }
  }
  for (const Transfer& transfer : started_) wait(transfer);
}

std::uint64_t Transport::send_signature(int to) {
  if (!in_call_ || std::exchange(peer_calls_[to].sent_in, calls_) == calls_) return 0;
  return queue_send(to, std::as_bytes(std::span{&call_, 1}));
}

void Transport::receive_signature(int from) {
  if (!in_call_ || std::exchange(peer_calls_[from].received_in, calls_) == calls_) return;
  peer_calls_[from].unread = start_receive(from, std::as_writable_bytes(std::span{&peer_calls_[from].call, 1}));
}

void Transport::compare(int peer) {
  if (!in_call_ || peer == kNobody || peer_calls_[peer].unread == 0) return;
  finish({peer, false, std::exchange(peer_calls_[peer].unread, 0)});
  if (peer_calls_[peer].call.digest() == call_.digest()) return;
  abandon();
  throw CallsDiffer{rank(), call_, peer, peer_calls_[peer].call};
}

}  // namespace lockstep
