// Typed collectives among a fixed group of ranks. All ranks make the same calls in the same order, from one thread at a
// time. Data lives on device(), and calls join that device's queue: read a result only after wait().
//
// Every wait has a deadline and watches the group's AbortSignal. Either ends in a GroupError, which names the peer
// where it is known; only the destructor may be called after that.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/abort_signal.h"
#include "base/clock.h"
#include "kernels/device.h"

namespace lockstep {

struct CallSignature;
class NativeCollectives;

struct Send {
  int to = 0;
  std::span<const std::byte> bytes;
};

struct Receive {
  int from = 0;
  std::span<std::byte> bytes;
};

// The limits on each wait for a peer: it throws GroupError after `timeout` without progress, or once `abort` is raised.
struct Patience {
  Seconds timeout{600};
  const AbortSignal* abort = nullptr;  // Outlives the communicator. May be null.
};

class Communicator {
 public:
  virtual ~Communicator() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual Device& device() = 0;
  [[nodiscard]] virtual std::string transport()
      const = 0;  // "shm", "tcp", "mpi", "nccl", "shm+tcp"; "none" for one rank.
  [[nodiscard]] virtual std::string algorithm(std::size_t bytes) const = 0;  // What all_reduce() uses at that size.
  [[nodiscard]] virtual std::uint64_t bytes_sent() const = 0;                // Payload that left this rank so far.

  // Returns zeroed memory that all_reduce() handles fastest: within a host, peers read and write it in place. This is a
  // collective, with the same size on all ranks. The buffer may outlive the communicator.
  [[nodiscard]] virtual Buffer allocate(std::size_t bytes) {
    Buffer buffer = device().allocate(bytes);
    device().zero(buffer.data(), bytes);
    wait();  // Other streams may use it at once.
    return buffer;
  }

  // Where each rank's copy of an allocate()d buffer is mapped. Empty unless all ranks share it. `read` is how many of
  // its bytes each peer will read, for bytes_sent().
  [[nodiscard]] virtual std::vector<std::byte*> copies_of(const std::byte* /*buffer*/, std::size_t /*read*/) {
    return {};
  }

  // Sums in place, and leaves identical bits on all ranks. It is fastest if all pass the same range of one allocate()d
  // buffer.
  virtual void all_reduce(void* data, std::size_t count, DType type) = 0;

  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  // Makes all the transfers at once, which covers all-to-all and all-gather of uneven sizes. Between two ranks, the nth
  // send matches the nth receive, and their sizes are equal. Empty transfers and self-transfers are allowed.
  virtual void exchange(std::span<const Send> sends, std::span<const Receive> receives) = 0;

  virtual void wait() = 0;

  // A seal is a check value that HostValues sums along with its data, to detect a sum left stale by a peer's abort. It
  // is below 2^32, new with each call and the same on all ranks. Zero means that sums cannot be stale here.
  [[nodiscard]] virtual std::int64_t next_seal() { return 0; }
  // Goes with a seal: a word of pinned memory that is zero until this rank aborts its queued collectives. A copy of it,
  // made in the queue's order, tells whether all before it ran to their end.
  [[nodiscard]] virtual const std::int64_t* abort_mark() const { return nullptr; }

  // Among CPUs, an all-reduce or a broadcast that differs between ranks throws CallsDiffer. These two check everything
  // between them as one call, under the caller's signature. In such a call, even an empty send needs its receive.
  virtual void begin_call(const CallSignature& /*call*/) {}
  virtual void end_call() {}

  // Whether a peer is known to have begun an all-reduce or a broadcast that this rank has not. Never blocks.
  [[nodiscard]] virtual bool is_awaited() { return false; }

  [[nodiscard]] virtual NativeCollectives* native() { return nullptr; }
};

}  // namespace lockstep
