#pragma once

#include <numeric>
#include <vector>

#include "collectives/call_signature.h"
#include "collectives/communicator.h"
#include "collectives/elements.h"

namespace lockstep {

inline std::vector<int> ranks_up_to(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

// The base of the communicators for CPU workers. Each call has finished when it returns.
class HostCommunicator : public Communicator {
 public:
  [[nodiscard]] int rank() const final { return rank_; }
  [[nodiscard]] int size() const final { return size_; }
  [[nodiscard]] Device& device() final { return *device_; }

  void all_reduce(void* data, std::size_t count, DType type) final;
  void broadcast(std::span<std::byte> bytes, int root) final;
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) final;
  void wait() final {}
  void begin_call(const CallSignature& call) final;
  void end_call() final;

 protected:
  HostCommunicator(int rank, int size, Patience limits) : rank_(rank), size_(size), limits_(limits) {}

  // These are called only in a group of two or more, with valid ranks, and with no transfer addressed to this rank.
  // Data is never empty, except in an exchange between begin_call() and end_call().
  virtual void announce(const CallSignature& call) = 0;  // Never blocks: the signature travels with the data.
  virtual void confirm() = 0;                            // Compares signatures, if no transfer has done so.
  virtual void sum_with_peers(Elements elements) = 0;
  virtual void broadcast_to_peers(std::span<std::byte> bytes, int root) = 0;
  virtual void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) = 0;

 private:
  template <class Body>
  void as_call(CallSignature call, Body body);

  int rank_;
  int size_;
  Patience limits_;
  bool in_call_ = false;
  std::uint64_t own_calls_ = 0;
  std::unique_ptr<Device> device_ = make_cpu_device();
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace lockstep
