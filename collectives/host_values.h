#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// Collectives on small values in host memory, such as a step's vote, over a communicator of any device. Each has
// finished when it returns, and its success proves that every rank completed the work queued before it.
class HostValues {
 public:
  explicit HostValues(Communicator& communicator) : communicator_(communicator) {}

  void sum(std::span<double> values);
  void sum(std::span<std::int64_t> values);
  std::vector<std::string> all_gather(const std::string& mine);
  std::string broadcast(const std::string& roots, int root);
  void barrier();

  // sum() split in two, of which only end_sum() waits. It also waits for any work queued in between. `on_device` is
  // added to the leading values, in the order of the device's queue.
  void begin_sum(std::span<const std::int64_t> values, std::span<const std::int64_t> on_device);
  void end_sum(std::span<std::int64_t> values);

 private:
  // Runs `collective` on a copy of `bytes` in the device's memory, and brings the result back.
  template <class Collective>
  void through_device(std::span<std::byte> bytes, Collective collective);

  template <class Number>
  void sealed_sum(std::span<Number> values, DType type);

  void reserve(std::size_t bytes);
  void queue_sealed_sum(std::byte* data, std::size_t count, DType type);
  void require_seal(bool whole) const;

  Communicator& communicator_;
  std::int64_t seal_ = 0;  // The seal of the sum that begin_sum() started.
  Buffer pinned_;
  Buffer on_device_;
};

}  // namespace lockstep
