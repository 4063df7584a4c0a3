// Converts between LibTorch's tensors and safetensors files.
#pragma once

#include <span>

#include "worker/state/checkpoint/safetensors.h"
#include "worker/state/registry.h"

namespace lockstep {

// Borrows the stored bytes. The result is undefined if `stored` is null, of an unknown type or of another shape.
at::Tensor view_of(const TensorBytes* stored, at::IntArrayRef shape);
at::Tensor view_of(const TensorBytes* stored);  // Of any shape.

// The tensors as a file stores them: on the CPU, in row-major order. A tensor is copied only if it must be.
class TensorsAsBytes {
 public:
  explicit TensorsAsBytes(std::span<const NamedTensor> tensors);

  [[nodiscard]] std::span<const TensorBytes> bytes() const { return bytes_; }

 private:
  std::vector<at::Tensor> held_;
  std::vector<TensorBytes> bytes_;
};

}  // namespace lockstep
