// Between LibTorch's tensors and safetensors files.
#pragma once

#include <span>

#include "base/log.h"
#include "worker/checkpoint/safetensors.h"
#include "worker/trainer/registry.h"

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

// Fills every entry from a checkpoint. Throws InputError if one is missing or of another shape.
void restore(const Registry& registry, const SafetensorsFile& file, const std::string& file_name);

// For --init: fills the tensors that a file of weights, or a checkpoint, has by name and shape, and names the rest.
// Throws InputError if there are none.
void load_weights(std::span<const NamedTensor> state_dict, const std::string& path, Log& log);

}  // namespace lockstep
