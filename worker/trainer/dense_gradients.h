// The sums of the dense parameters' gradients and of the running statistics, in memory that the communicator allocated.
#pragma once

#include "worker/compute/compute.h"
#include "worker/trainer/bucket_sender.h"
#include "worker/trainer/gradient_hook.h"
#include "worker/trainer/model.h"
#include "worker/trainer/vote.h"

namespace lockstep {

class DenseGradients {
 public:
  // Collective.
  DenseGradients(Replica& replica, Communicator& communicator, std::size_t bucket_bytes, WireFormat wire,
                 const bool& in_our_backward);
  DenseGradients(const DenseGradients&) = delete;
  DenseGradients& operator=(const DenseGradients&) = delete;

  [[nodiscard]] Wire& wire() { return *wire_; }

  void clear();
  void collect_running_stats(std::int64_t samples);

  // Call these around each backward pass. In between, each parameter's .grad is a view of its sums if those are
  // floats, so autograd adds to them directly and nothing is copied.
  void begin_backward();
  void end_backward();

  // The next backward is this rank's last of the step, so each bucket may be sent as soon as it is full.
  void send_during_next_backward() { sending_ = may_overlap_; }
  void stop_overlapping() { may_overlap_ = false; }
  void touch_as_recorded();  // For a replayed CUDA graph, which runs no hooks.

  void send_remaining();
  void report(Vote& vote) const;
  void finish() { sender_.finish(); }

  // The sums over all ranks as floats: gradients, then running statistics. Valid once the all-reduces have run.
  const float* totals();
  [[nodiscard]] std::size_t offset_of(std::size_t parameter) const { return layout_.slots[parameter].offset; }
  [[nodiscard]] std::size_t gradient_count() const { return layout_.count; }

 private:
  [[nodiscard]] std::byte* sums_at(std::size_t offset) const;
  void on_gradient(std::size_t parameter, const at::Tensor& gradient);
  void count_pending_gradients();

  Model& model_;
  Accumulator& accumulator_;
  Compute& compute_;
  BucketLayout layout_;
  std::size_t bytes_;
  Buffer sums_;
  Buffer totals_;
  std::unique_ptr<Wire> wire_;
  BucketSender sender_;
  std::vector<TensorLayout> layouts_;
  std::vector<at::Tensor> views_;  // Of each parameter's sums. Undefined unless those are floats.
  std::vector<GradientHook> hooks_;

  std::vector<bool> touched_;  // By parameter: whether it got a gradient in this attempt.
  std::vector<bool> ever_touched_;
  std::vector<bool> pending_;
  std::vector<int> pending_in_bucket_;  // Empty until the last backward's first gradient.
  bool may_overlap_ = true;
  bool sending_ = false;
  bool came_late_ = false;
};

}  // namespace lockstep
