#pragma once

#include "python/src/backend/connecting.h"
#include "python/src/backend/gpu_queue.h"
#include "python/src/backend/operation.h"

namespace lockstep::backend {

// Runs a group's GPU collectives through a GpuQueue, on one of LibTorch's streams. The first one connects the GPUs.
class GpuExecutor {
 public:
  GpuExecutor(GroupContext& group, c10::Device device);
  ~GpuExecutor() { close(); }

  [[nodiscard]] c10::Device device() const { return stream_.device(); }
  WorkPtr submit(Operation operation);
  void wait_for_comparisons() { queue_.wait_for_comparisons(); }
  void close();  // Finishes what was submitted, and disconnects.

 private:
  void connect(const char* title);
  void compare(const CallSignature& call, std::uint64_t balance);

  GroupContext& group_;
  c10::Stream stream_;
  std::unique_ptr<GpuStream> gpu_;
  GpuQueue queue_;

  std::mutex launching_;
  bool closed_ = false;
  std::uint64_t calls_ = 0;
  std::optional<Channel> gpus_;
  std::unique_ptr<Communicator> hosts_;  // Compares call signatures, on the queue's thread only.
};

}  // namespace lockstep::backend
