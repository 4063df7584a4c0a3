#pragma once

#include <ATen/core/Tensor.h>

#include "base/log.h"

namespace lockstep {

// Class 0 is the blank. All three are on the CPU, and each target must fit into its frames.
struct CtcTargets {
  at::Tensor letters;  // All targets concatenated, as 32-bit integers.
  at::IntArrayRef lengths;
  at::IntArrayRef frames;
};

// Uses cuDNN on a GPU. For a batch beyond cuDNN's limits, it warns once and uses LibTorch's CTC.
class CtcLoss {
 public:
  explicit CtcLoss(Log& log) : log_(log) {}

  // Each sample's negative log-likelihood. `scores` is [frames, samples, classes], finite, before the softmax.
  at::Tensor operator()(const at::Tensor& scores, const CtcTargets& targets);

 private:
  Log& log_;
  bool warned_ = false;
};

}  // namespace lockstep
