#pragma once

#include <ATen/core/Tensor.h>

#include "base/log.h"

namespace lockstep {

// Class 0 is the blank. All is on the CPU, and each target fits its frames.
struct CtcTargets {
  at::Tensor letters;  // Ints, end to end.
  at::IntArrayRef lengths;
  at::IntArrayRef frames;
};

// By cuDNN on a GPU. Beyond cuDNN's limits it says so, once, and uses LibTorch's.
class CtcLoss {
 public:
  explicit CtcLoss(Log& log) : log_(log) {}

  // Each sample's negative log-likelihood. `scores` is [frames, samples, classes], finite, before the softmax.
  at::Tensor operator()(const at::Tensor& scores, const CtcTargets& targets);

 private:
  Log& log_;
  bool told_ = false;
};

}  // namespace lockstep
