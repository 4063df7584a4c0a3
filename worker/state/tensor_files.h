// Between LibTorch's tensors and safetensors files.
#pragma once

#include <span>

#include "worker/state/checkpoint/safetensors.h"
#include "worker/state/registry.h"

namespace lockstep {

// Borrows the stored bytes. Undefined unless there are any, of a type that we know and in the wanted shape.
at::Tensor view_of(const TensorBytes* stored, at::IntArrayRef shape);

// The tensors as a file wants them: on the CPU, in row-major order. Those that already are, are not copied.
class TensorsAsBytes {
 public:
  explicit TensorsAsBytes(std::span<const NamedTensor> tensors);

  [[nodiscard]] std::span<const TensorBytes> bytes() const { return bytes_; }

 private:
  std::vector<at::Tensor> held_;
  std::vector<TensorBytes> bytes_;
};

// Fills every entry from a checkpoint. Throws InputError if it is of another model.
void restore(const Registry& registry, const SafetensorsFile& file, const std::string& file_name);

}  // namespace lockstep
