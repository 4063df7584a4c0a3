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

// What the communicators of CPU workers share. Each call has finished when it returns.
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
  HostCommunicator(int rank, int size, Patience patience) : rank_(rank), size_(size), patience_(patience) {}

  // These are called only in a group of several, with valid ranks, and with nothing addressed to this rank. Nothing is
  // empty, but for the transfers of an exchange within a call.
  virtual void announce(const CallSignature& call) = 0;  // Does not wait: the comparison goes with the data.
  virtual void confirm() = 0;                            // Compares the calls, if no data has.
  virtual void sum_with_peers(Elements elements) = 0;
  virtual void broadcast_to_peers(std::span<std::byte> bytes, int root) = 0;
  virtual void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) = 0;

 private:
  template <class Body>
  void as_call(CallSignature call, Body body);

  int rank_;
  int size_;
  Patience patience_;
  bool in_call_ = false;
  std::uint64_t own_calls_ = 0;
  std::unique_ptr<Device> device_ = make_cpu_device();
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace lockstep
