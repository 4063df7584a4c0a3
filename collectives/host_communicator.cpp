#include "collectives/host_communicator.h"

#include "collectives/own_transfers.h"
#include "collectives/waiting.h"

namespace lockstep {

template <class Body>
void HostCommunicator::as_call(CallSignature call, Body body) {
  throw_if_aborted(limits_);
  if (size_ == 1) return;
  if (in_call_) return body();
  call.number = ++own_calls_;
  begin_call(call);
  body();
  end_call();
}

void HostCommunicator::begin_call(const CallSignature& call) {
  throw_if_aborted(limits_);
  in_call_ = true;
  if (size_ > 1) announce(call);
}

void HostCommunicator::end_call() {
  in_call_ = false;
  if (size_ > 1) confirm();
}

void HostCommunicator::all_reduce(void* data, std::size_t count, DType type) {
  const char* const type_name = type == DType::kInt64 ? "int64" : type == DType::kFloat32 ? "float32" : "float64";
  as_call({.name = "all_reduce", .type = type_name, .count = static_cast<std::int64_t>(count)}, [&] {
    if (count > 0) sum_with_peers({static_cast<std::byte*>(data), count, type});
  });
}

void HostCommunicator::broadcast(std::span<std::byte> bytes, int root) {
  require_rank(root, size_);
  as_call({.name = "broadcast", .type = "bytes", .root = root, .count = std::ssize(bytes)}, [&] {
    if (!bytes.empty()) broadcast_to_peers(bytes, root);
  });
}

void HostCommunicator::exchange(std::span<const Send> sends, std::span<const Receive> receives) {
  throw_if_aborted(limits_);
  make_own_transfers(*this, sends, receives);
  sends_.clear();
  receives_.clear();
  for (const Send& send : sends) {
    if (send.to != rank_ && (in_call_ || !send.bytes.empty())) sends_.push_back(send);
  }
  for (const Receive& receive : receives) {
    if (receive.from != rank_ && (in_call_ || !receive.bytes.empty())) receives_.push_back(receive);
  }
  if (size_ > 1) exchange_with_peers(sends_, receives_);
}

}  // namespace lockstep
