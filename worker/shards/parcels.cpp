#include "worker/shards/parcels.h"

namespace lockstep {

// An aborted transfer between GPUs finishes with whatever its buffer held, which only a sealed sum reveals.
void finish_transfers(Communicator& communicator, HostValues& host) {
  communicator.next_seal() != 0 ? host.barrier() : communicator.wait();
}

void ParcelExchange::operator()(const Parcels& out, Parcels& in) {
  Device& device = communicator_.device();
  const bool staged = !device.is_host();
  if (staged) {
    communicator_.wait();  // Freeing may wait for the GPU with no deadline, so no collective may be queued.
    reserve(out_on_device_, out.size(), device);
    reserve(in_on_device_, in.size(), device);
    device.copy(out_on_device_.data(), out.data(), out.size());
  }
  const std::byte* const from = staged ? out_on_device_.data() : out.data();
  std::byte* const to = staged ? in_on_device_.data() : in.data();
  sends_.clear();
  receives_.clear();
  for (int peer = 0; peer < communicator_.size(); ++peer) {
    // A rank that expects nothing from itself reads its own parcel where it lies.
    if (peer == communicator_.rank() && in.size_of(peer) == 0) continue;
    sends_.push_back({peer, {from + out.offset_of(peer), out.size_of(peer)}});
    receives_.push_back({peer, {to + in.offset_of(peer), in.size_of(peer)}});
  }
  communicator_.exchange(sends_, receives_);
  finish_transfers(communicator_, host_);
  if (!staged) return;
  device.copy(in.data(), to, in.size());  // To pageable memory, it blocks, so it must not wait behind a collective.
  communicator_.wait();
}

}  // namespace lockstep
