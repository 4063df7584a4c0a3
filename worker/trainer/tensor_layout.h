// Where a tensor's elements lie. A script may give a tensor other memory at any time, as by assigning to its `.data`.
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

  // The same values with these strides, copied if need be. Throws InputError if the shape, type or device is another.
  [[nodiscard]] at::Tensor of(const at::Tensor& values, const std::string& name) const;

  [[nodiscard]] at::Tensor over(const void* memory) const;  // A view that does not own it.

 private:
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> strides_;
  at::ScalarType type_;
  c10::Device device_;
};

using TensorSet = std::set<const c10::TensorImpl*>;

TensorSet overlapping(std::span<const NamedTensor> tensors);  // Those that share memory with another of them.

}  // namespace lockstep
