#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// Collectives on small values in host memory, such as a step's vote, over a communicator of any device. Each has
// finished when it returns, and shows that every rank lived through all that was queued before it.
class HostValues {
 public:
  explicit HostValues(Communicator& communicator) : communicator_(communicator) {}

  void sum(std::span<double> values);
  void sum(std::span<std::int64_t> values);
  std::vector<std::string> all_gather(const std::string& mine);
  std::string broadcast(const std::string& roots, int root);
  void barrier();

  // sum() in two halves, of which only the second waits. Work queued between them is waited for too. `on_device` is
  // added to the first of the values, once the queue gets there.
  void begin_sum(std::span<const std::int64_t> values, std::span<const std::int64_t> on_device);
  void end_sum(std::span<std::int64_t> values);

 private:
  // Runs `collective` on a copy of `bytes` in the device's memory, and brings the result back.
  template <class Collective>
  void through_device(std::span<std::byte> bytes, Collective collective);

  template <class Number>
  void sealed_sum(std::span<Number> values, DType type);

  void make_room(std::size_t bytes);
  void require_seal(bool whole) const;

  Communicator& communicator_;
  std::int64_t seal_ = 0;  // Of the sum that has begun.
  Buffer pinned_;
  Buffer on_device_;
};

}  // namespace lockstep
