#include "collectives/host_communicator.h"

#include "collectives/own_transfers.h"
#include "collectives/waiting.h"

namespace lockstep {

void HostCommunicator::all_reduce(void* data, std::size_t count, DType type) {
  throw_if_aborted(patience_);
  if (size_ > 1 && count > 0) sum_with_peers({static_cast<std::byte*>(data), count, type});
}

void HostCommunicator::broadcast(std::span<std::byte> bytes, int root) {
  throw_if_aborted(patience_);
  require_rank(root, size_);
  if (size_ > 1 && !bytes.empty()) broadcast_to_peers(bytes, root);
}

void HostCommunicator::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  throw_if_aborted(patience_);
  make_own_transfers(*this, sends, receives);
  sends_.clear();
  receives_.clear();
  for (const Send& send : sends) {
    if (send.to != rank_ && !send.bytes.empty()) sends_.push_back(send);
  }
  for (const Receive& receive : receives) {
    if (receive.from != rank_ && !receive.bytes.empty()) receives_.push_back(receive);
  }
  if (size_ > 1) exchange_with_peers(sends_, receives_);
}

}  // namespace lockstep
