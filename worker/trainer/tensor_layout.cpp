#include "worker/trainer/tensor_layout.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

at::Tensor TensorLayout::of(const at::Tensor& values, const std::string& name) const {
  if (values.sizes() != sizes_ || values.scalar_type() != type_ || values.device() != device_) {
    throw InputError{text(in_quotes(name), " was ", type_, " of shape ", at::IntArrayRef{sizes_}, " on ", device_,
                          ", and is now ", values.scalar_type(), " of shape ", values.sizes(), " on ", values.device(),
                          ". Give it its final shape, type and device before training starts.")};
  }
  if (values.strides() == strides_) return values;
  return values.new_empty_strided(sizes_, strides_).copy_(values.detach());
}

// from_blob needs a mutable pointer even for a tensor that is only read.
at::Tensor TensorLayout::over(const void* memory) const {
  return at::from_blob(const_cast<void*>(memory), sizes_, strides_, at::TensorOptions{type_}.device(device_));
}

at::Tensor borrowed(const void* memory, at::IntArrayRef sizes, at::TensorOptions options) {
  return at::from_blob(const_cast<void*>(memory), sizes, options);
}

TensorSet overlapping(std::span<const NamedTensor> tensors) {
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    const c10::TensorImpl* tensor;
  };
  std::vector<Extent> extents;
  for (const auto& [name, tensor] : tensors) {
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    const std::size_t bytes = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
    if (bytes > 0) extents.push_back({begin, begin + bytes, tensor.unsafeGetTensorImpl()});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  TensorSet found;
  const Extent* furthest = nullptr;
  for (const Extent& next : extents) {
    if (furthest != nullptr && next.begin < furthest->end) found.insert({furthest->tensor, next.tensor});
    if (furthest == nullptr || next.end > furthest->end) furthest = &next;
  }
  return found;
}

}  // namespace lockstep
