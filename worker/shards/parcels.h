// One all-to-all of host memory, over a communicator of any device. Each rank gets one message, however many tables
// there are.
#pragma once

#include <vector>

#include "collectives/host_values.h"

namespace lockstep {

// For each rank, a parcel of several parts.
class Parcels {
 public:
  explicit Parcels(Device& host) : host_(host) {}

  // The contents are lost. Memory only grows, so a steady load allocates nothing.
  template <class BytesOf>
  void lay_out(int ranks, std::size_t parts, const BytesOf& bytes_of) {
    parts_ = parts;
    starts_.assign(1, 0);
    for (int rank = 0; rank < ranks; ++rank) {
      for (std::size_t part = 0; part < parts; ++part) starts_.push_back(starts_.back() + padded(bytes_of(rank, part)));
    }
    reserve(memory_, starts_.back(), host_);
  }

  template <class T>
  [[nodiscard]] T* at(int rank, std::size_t part) const {
    return reinterpret_cast<T*>(memory_.data() + starts_[(rank * parts_) + part]);
  }
  [[nodiscard]] std::size_t size_of(int rank) const { return starts_[(rank + 1) * parts_] - starts_[rank * parts_]; }

 private:
  static std::size_t padded(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

  Device& host_;
  Buffer memory_;
  std::size_t parts_ = 0;
  std::vector<std::size_t> starts_;
};

class ParcelExchange {
 public:
  explicit ParcelExchange(Communicator& communicator);

  // Collective, and finished on return. What a rank sends to another must be as long as that one expects.
  void operator()(const Parcels& out, Parcels& in);

 private:
  void through_device(const Parcels& out, Parcels& in);

  Communicator& communicator_;
  HostValues host_;
  Buffer on_device_;  // A slot for each peer and direction.
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace lockstep
