// A tensor's shape, strides, type and device, kept because a script may replace its memory, as by assigning `.data`.
#pragma once

#include <ATen/core/Tensor.h>

#include <set>
#include <span>

#include "worker/state/registry.h"

namespace lockstep {

class TensorLayout {
 public:
  explicit TensorLayout(const at::Tensor& tensor)
      : sizes_(tensor.sizes().vec()),
        strides_(tensor.strides().vec()),
        type_(tensor.scalar_type()),
        device_(tensor.device()) {}

  // Returns `values` with these strides, copying if necessary. Throws InputError if its shape, type or device differs.
  [[nodiscard]] at::Tensor of(const at::Tensor& values, const std::string& name) const;

  [[nodiscard]] at::Tensor over(const void* memory) const;  // A tensor with this layout that borrows `memory`.

 private:
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> strides_;
  at::ScalarType type_;
  c10::Device device_;
};

// A contiguous tensor that borrows `memory`.
at::Tensor borrowed(const void* memory, at::IntArrayRef sizes, at::TensorOptions options);

using TensorSet = std::set<const c10::TensorImpl*>;

TensorSet overlapping(std::span<const NamedTensor> tensors);  // Those that share memory with another of them.

}  // namespace lockstep
