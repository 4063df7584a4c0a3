#include "worker/shards/parcels.h"

#include <algorithm>
#include <cstring>

#include "collectives/extent.h"

namespace lockstep {
namespace {

constexpr std::size_t kBytesOnDevice = 24 << 20;
constexpr std::size_t kLeastSlotBytes = 64 << 10;

std::size_t slot_bytes(int ranks) { return std::max(kBytesOnDevice / 2 / ranks / 64 * 64, kLeastSlotBytes); }

}  // namespace

// The GPU's part is allocated once, since a failure in mid-exchange could not be agreed with the other ranks.
ParcelExchange::ParcelExchange(Communicator& communicator) : communicator_(communicator), host_(communicator) {
  const int ranks = communicator.size();
  if (!communicator.device().is_host() && ranks > 1)
    on_device_ = communicator.device().allocate(slot_bytes(ranks) * 2 * ranks);
}

void ParcelExchange::operator()(const Parcels& out, Parcels& in) {
  const int me = communicator_.rank();
  // A rank that expects nothing from itself reads its own parcel where it lies.
  if (in.size_of(me) > 0) std::memcpy(in.at<std::byte>(me, 0), out.at<std::byte>(me, 0), in.size_of(me));
  if (on_device_.size() > 0) {
    through_device(out, in);
  } else {
    sends_.clear();
    receives_.clear();
    for (int peer = 0; peer < communicator_.size(); ++peer) {
      if (peer == me) continue;
      sends_.push_back({peer, {out.at<std::byte>(peer, 0), out.size_of(peer)}});
      receives_.push_back({peer, {in.at<std::byte>(peer, 0), in.size_of(peer)}});
    }
    communicator_.exchange(sends_, receives_);
  }
  // An aborted transfer between GPUs finishes with whatever its buffer held, which only a sealed sum reveals.
  communicator_.next_seal() != 0 ? host_.barrier() : communicator_.wait();
}

// A copy to or from pageable memory blocks without a deadline, so none is queued behind a collective.
void ParcelExchange::through_device(const Parcels& out, Parcels& in) {
  Device& device = communicator_.device();
  const std::size_t slot = slot_bytes(communicator_.size());
  for (std::size_t done = 0;; done += slot) {
    communicator_.wait();
    sends_.clear();
    receives_.clear();
    for (int peer = 0; peer < communicator_.size(); ++peer) {
      if (peer == communicator_.rank()) continue;
      std::byte* const slots = on_device_.data() + (slot * 2 * peer);
      if (const Extent part = Extent{0, out.size_of(peer)}.window(done, slot); part.count > 0) {
        device.copy(slots, out.at<std::byte>(peer, 0) + done, part.count);
        sends_.push_back({peer, {slots, part.count}});
      }
      if (const Extent part = Extent{0, in.size_of(peer)}.window(done, slot); part.count > 0)
        receives_.push_back({peer, {slots + slot, part.count}});
    }
    if (sends_.empty() && receives_.empty()) return;
    communicator_.exchange(sends_, receives_);
    communicator_.wait();
    for (const auto& [peer, bytes] : receives_)
      device.copy(in.at<std::byte>(peer, 0) + done, bytes.data(), bytes.size());
  }
}

}  // namespace lockstep
