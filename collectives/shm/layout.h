// What each rank of a host keeps in the segment that it shows to the others. All zero bytes is the starting state.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "collectives/call_signature.h"

namespace lockstep::shm {

// Words that different ranks write lie this far apart, since cores fetch cache lines in pairs.
inline constexpr std::size_t kApart = 128;

// A piece of a send, which waits for its receiver.
struct Note {
  std::uint64_t buffer;  // The id of the allocate()d buffer that holds it; zero for the sender's outbox.
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t rest;  // What was left of the send, this piece included.
};

// The queue of notes from the segment's owner to one peer.
struct Lane {
  static constexpr std::size_t kNotes = 16;

  alignas(kApart) std::atomic<std::uint64_t> posted;
  std::array<Note, kNotes> notes;
  alignas(kApart) std::atomic<std::uint64_t> taken;
};

// A Lane for each rank follows it.
struct Desk {
  static constexpr std::size_t kSmallBytes = 16 << 10;
  static constexpr std::size_t kStageBytes = 128 << 10;
  static constexpr std::size_t kSlotBytes = 64 << 10;
  static constexpr std::size_t kSlots = 32;

  struct alignas(kApart) Readers {
    std::atomic<std::uint32_t> count;
  };

  // Things kept for a barrier come in pairs, used in turn: a rank may be one barrier ahead of a reader, but never two.
  alignas(kApart) std::atomic<std::uint64_t> barriers;
  std::array<std::uint64_t, 2> signatures;
  alignas(kApart) CallSignature call;  // Read only where those differ, when its owner can get no further.
  alignas(kApart) std::atomic<std::uint32_t> sleeps_on;  // A futex. Zero while the owner is awake.
  std::array<Readers, kSlots> readers;                   // Those who have yet to copy each slot of the outbox.

  alignas(4096) std::array<std::array<std::byte, kSmallBytes>, 2> small;
  std::array<std::array<std::byte, kStageBytes>, 3> stages;
  std::array<std::byte, kSlots * kSlotBytes> outbox;

  static constexpr std::size_t bytes_for(std::size_t ranks) { return sizeof(Desk) + ranks * sizeof(Lane); }
  Lane& lane_to(int place) { return reinterpret_cast<Lane*>(this + 1)[place]; }
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "a lock would not be shared between processes");

}  // namespace lockstep::shm
