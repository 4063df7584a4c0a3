// The format in which dense gradients travel between ranks.
#pragma once

#include "worker/trainer/buckets.h"
#include "worker/trainer/replica.h"

namespace lockstep {

// This base sends the sums as they are.
class Wire {
 public:
  struct Sums {
    Communicator& communicator;
    std::byte* data = nullptr;
    DType type = DType::kFloat32;
    std::size_t gradient_count = 0;  // Running statistics follow.
  };

  explicit Wire(const Sums& sums) : sums_(sums) {}
  virtual ~Wire() = default;

  // `gain` is what the accumulator multiplies each gradient by.
  virtual void begin_attempt(std::uint64_t /*seed*/, double /*gain*/) {}
  virtual void begin_micro_batch(std::uint64_t /*seed*/) {}
  virtual void take(std::size_t /*offset*/, std::span<const float> /*gradient*/) {}  // Of each micro-batch, if exact.

  virtual void send(const Bucket& bucket);  // On the sender's thread.
  virtual void finish() {}  // After the last bucket, once the communicator's queue waits for all of backward.

  virtual void complete(float* /*totals*/) {}  // In the compute queue, once the all-reduces have run.
  virtual void commit() {}

 protected:
  Sums sums_;
};

// What the settings ask for, if it can work for this many ranks; otherwise fp32, with a warning.
WireFormat usable_wire(const Settings& settings, int ranks, Log& log);

std::unique_ptr<Wire> make_wire(WireFormat format, const Wire::Sums& sums, Replica& replica);  // Collective.

}  // namespace lockstep
