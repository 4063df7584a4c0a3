#include "zoo/common/layers.h"

#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <cmath>

namespace lockstep {

at::Tensor ModelBuilder::parameter(const std::string& name, const at::Tensor& values, at::MemoryFormat format) {
  const at::Tensor tensor = at::empty(values.sizes(), at::TensorOptions{device_}, format).copy_(values);
  tensors_.parameters.push_back({.name = name, .tensor = tensor.requires_grad_(), .decays = tensor.dim() > 1});
  return tensors_.parameters.back().tensor;
}

at::Tensor ModelBuilder::uniform(const std::string& name, at::IntArrayRef shape, std::int64_t fan) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan));
  return parameter(name, at::empty(shape).uniform_(-bound, bound));
}

at::Tensor ModelBuilder::glorot(const std::string& name, at::IntArrayRef shape, double gain) {
  const std::int64_t fans = (shape[0] + shape[1]) * c10::multiply_integers(shape.slice(2));
  const double bound = gain * std::sqrt(6 / static_cast<double>(fans));
  return parameter(name, at::empty(shape).uniform_(-bound, bound));
}

at::Tensor ModelBuilder::filled(const std::string& name, std::int64_t size, double value) {
  return parameter(name, at::empty({size}).fill_(value));
}

at::Tensor ModelBuilder::buffer(const std::string& name, const at::Tensor& values, bool constant) {
  return tensors_.buffers.emplace_back(ModelBuffer{name, values.to(device_), constant}).tensor;
}

BatchNorm::BatchNorm(ModelBuilder& builder, const std::string& name, std::int64_t channels, double scale)
    : weight(builder.filled(name + ".weight", channels, scale)),
      bias(builder.filled(name + ".bias", channels, 0)),
      mean(builder.buffer(name + ".running_mean", at::empty({channels}).zero_())),
      variance(builder.buffer(name + ".running_var", at::empty({channels}).fill_(1))) {}

at::Tensor BatchNorm::operator()(const at::Tensor& input, bool training) const {
  return at::batch_norm(input, weight, bias, mean, variance, training, /*momentum=*/0.1, /*eps=*/1e-5,
                        /*cudnn_enabled=*/true);
}

std::vector<at::Tensor> in_one_block(at::TensorList weights) {
  std::vector<at::Tensor> flat;
  std::vector<std::int64_t> sizes;
  for (const at::Tensor& weight : weights) {
    flat.push_back(weight.flatten());
    sizes.push_back(weight.numel());
  }
  flat = at::cat(flat).split_with_sizes(sizes);
  for (std::size_t at = 0; at < flat.size(); ++at) flat[at] = flat[at].view(weights[at].sizes());
  return flat;
}

at::Tensor upload_without_waiting(const at::Tensor& values, c10::Device device) {
  return device.is_cpu() ? values : values.pin_memory().to(device, values.scalar_type(), /*non_blocking=*/true);
}

}  // namespace lockstep
