// The layout of the segment that each rank shares with the others on its host. All zero bytes is the initial state.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "collectives/call_signature.h"

namespace lockstep::shm {

// Words that different ranks write lie this far apart to avoid false sharing. Cores fetch cache lines in pairs.
inline constexpr std::size_t kFalseSharingBytes = 128;

// Describes a piece of a send that is ready for its receiver to copy.
struct Chunk {
  std::uint64_t buffer;  // The id of the allocate()d buffer that holds it; zero for the sender's outbox.
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t rest;  // What was left of the send, this piece included.
};

// The single-producer, single-consumer queue of chunks from the segment's owner to one peer.
struct ChunkQueue {
  static constexpr std::size_t kCapacity = 16;

  alignas(kFalseSharingBytes) std::atomic<std::uint64_t> posted;
  std::array<Chunk, kCapacity> chunks;
  alignas(kFalseSharingBytes) std::atomic<std::uint64_t> taken;
};

// The start of a rank's segment. A ChunkQueue for each local rank follows it.
struct RankRegion {
  static constexpr std::size_t kSmallBytes = 16 << 10;
  static constexpr std::size_t kStageBytes = 256 << 10;
  static constexpr std::size_t kSlotBytes = 64 << 10;
  static constexpr std::size_t kSlots = 32;

  struct alignas(kFalseSharingBytes) Readers {
    std::atomic<std::uint32_t> count;
  };

  // Data that goes with a barrier is double-buffered: a rank may be one barrier ahead of a reader, but never two.
  alignas(kFalseSharingBytes) std::atomic<std::uint64_t> barriers;
  std::array<std::uint64_t, 2> signatures;
  std::array<std::uint64_t, 2> places;  // Of a large all-reduce's data in shared memory. Zero if it is private.
  alignas(kFalseSharingBytes) CallSignature call;  // Read only if the signatures differ, when the owner cannot advance.
  alignas(kFalseSharingBytes) std::atomic<std::uint32_t> sleeps_on;  // A futex. Zero while the owner is awake.
  std::array<Readers, kSlots> readers;                               // For each outbox slot, the peers yet to copy it.

  alignas(4096) std::array<std::array<std::byte, kSmallBytes>, 2> small;
  std::array<std::array<std::byte, kStageBytes>, 3> stages;
  std::array<std::byte, kSlots * kSlotBytes> outbox;

  static constexpr std::size_t bytes_for(std::size_t ranks) { return sizeof(RankRegion) + ranks * sizeof(ChunkQueue); }
  ChunkQueue& queue_to(int peer) { return reinterpret_cast<ChunkQueue*>(this + 1)[peer]; }
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "a lock would not be shared between processes");

}  // namespace lockstep::shm
