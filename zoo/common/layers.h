// Building blocks that the built-in networks share.
#pragma once

#include "lockstep/trainer.h"

namespace lockstep {

// Makes a network's parameters and buffers on a device, and lists them in the order in which they were made. Random
// values are drawn on the CPU, so that a seed gives the same weights on every device.
class ModelBuilder {
 public:
  explicit ModelBuilder(c10::Device device) : device_(device) {}

  // Weight decay applies unless the parameter has one dimension.
  at::Tensor parameter(const std::string& name, const at::Tensor& values,
                       at::MemoryFormat format = at::MemoryFormat::Contiguous);
  at::Tensor uniform(const std::string& name, at::IntArrayRef shape, std::int64_t fan);  // As PyTorch: ±1/sqrt(fan).
  at::Tensor glorot(const std::string& name, at::IntArrayRef shape, double gain = 1);
  at::Tensor filled(const std::string& name, std::int64_t size, double value);
  at::Tensor buffer(const std::string& name, const at::Tensor& values, bool constant = false);

  [[nodiscard]] const ModelTensors& tensors() const { return tensors_; }

 private:
  c10::Device device_;
  ModelTensors tensors_;
};

struct BatchNorm {
  BatchNorm() = default;
  BatchNorm(ModelBuilder& builder, const std::string& name, std::int64_t channels, double scale = 1);

  at::Tensor operator()(const at::Tensor& input, bool training) const;

  at::Tensor weight;
  at::Tensor bias;
  at::Tensor mean;
  at::Tensor variance;
};

// Copies an RNN's weights into one block and returns views of it. cuDNN needs that, and LibTorch warns at every call
// that has to make the copy. The parameters cannot stay in one block, as evaluation swaps in their moving averages.
std::vector<at::Tensor> in_one_block(at::TensorList weights);

// Uploads values that forward computes on the host. A plain copy would wait for all the work queued on the GPU.
at::Tensor upload_without_waiting(const at::Tensor& values, c10::Device device);

}  // namespace lockstep
