#include "zoo/speech/tacotron2/layers.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <bit>
#include <cmath>

#include "zoo/common/upload.h"

namespace lockstep::tacotron2 {
namespace {

// oneDNN and cuDNN prepare a kernel for each new shape, which can take longer than running it. So lengths are rounded
// up to one of eight sizes in each doubling.
at::Tensor with_common_length(const at::Tensor& sequence) {
  const std::int64_t length = sequence.size(0);
  const auto unit = std::max<std::int64_t>(1, static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(length) / 8));
  std::vector<std::int64_t> padding(2 * sequence.dim());
  padding.back() = (unit - (length % unit)) % unit;
  return at::constant_pad_nd(sequence, padding).contiguous();
}

// cuDNN wants an LSTM's weights in one block, and warns at every call that must make that copy itself.
std::vector<at::Tensor> in_one_block(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> flat;
  std::vector<std::int64_t> sizes;
  for (const at::Tensor& tensor : tensors) {
    flat.push_back(tensor.flatten());
    sizes.push_back(tensor.numel());
  }
  flat = at::cat(flat).split_with_sizes(sizes);
  for (std::size_t at = 0; at < flat.size(); ++at) flat[at] = flat[at].view(tensors[at].sizes());
  return flat;
}

}  // namespace

at::Tensor TensorMaker::parameter(const std::string& name, const at::Tensor& values) {
  all_.parameters.push_back({.name = name, .tensor = values.to(device_).requires_grad_(), .decays = values.dim() > 1});
  return all_.parameters.back().tensor;
}

at::Tensor TensorMaker::uniform(const std::string& name, at::IntArrayRef shape, double bound) {
  return parameter(name, at::empty(shape).uniform_(-bound, bound));
}

at::Tensor TensorMaker::glorot(const std::string& name, at::IntArrayRef shape, double gain) {
  const std::int64_t fans = (shape[0] + shape[1]) * c10::multiply_integers(shape.slice(2));
  return uniform(name, shape, gain * std::sqrt(6 / static_cast<double>(fans)));
}

at::Tensor TensorMaker::filled(const std::string& name, std::int64_t size, double value) {
  return parameter(name, at::empty({size}).fill_(value));
}

at::Tensor TensorMaker::buffer(const std::string& name, std::int64_t size, double value, bool constant) {
  all_.buffers.push_back({name, at::empty({size}).fill_(value).to(device_), constant});
  return all_.buffers.back().tensor;
}

Ragged::Ragged(at::IntArrayRef lengths, std::int64_t width, c10::Device device) {
  std::vector<std::int64_t> to_line;
  std::vector<float> not_gap;
  std::vector<std::int64_t> from_line;
  std::vector<std::int64_t> reversed;
  for (const std::int64_t length : lengths) {
    const std::int64_t row = std::ssize(from_line);
    for (std::int64_t at = 0; at < width; ++at) {
      from_line.push_back(std::ssize(to_line) + std::min(at, length));
      reversed.push_back(row + (at < length ? length - 1 - at : at));
    }
    for (std::int64_t at = 0; at < length + (kKernel / 2); ++at) {
      to_line.push_back(row + (at < length ? at : 0));
      not_gap.push_back(at < length ? 1 : 0);
    }
  }
  const auto on_device = [&](at::IntArrayRef values) { return upload_without_waiting(at::tensor(values), device); };
  lengths_ = on_device(lengths).unsqueeze(1);
  present_ = at::arange(width, lengths_.options()).lt(lengths_);
  to_line_ = on_device(to_line);
  not_gap_ = upload_without_waiting(at::tensor(at::ArrayRef<float>{not_gap}), device).unsqueeze(1);
  from_line_ = on_device(from_line);
  reversed_ = on_device(reversed);
}

at::Tensor Ragged::to_line(const at::Tensor& padded) const {
  return with_zero_gaps(padded.flatten(0, 1).index_select(0, to_line_));
}

at::Tensor Ragged::from_line(const at::Tensor& line) const {
  return line.index_select(0, from_line_).unflatten(0, present_.sizes());
}

at::Tensor Ragged::reversed(const at::Tensor& padded) const {
  return padded.flatten(0, 1).index_select(0, reversed_).view(padded.sizes());
}

Convolution::Convolution(TensorMaker& make, const std::string& name, std::int64_t inputs, std::int64_t outputs,
                         double scale)
    : weight_(make.glorot(name + ".conv.weight", {outputs, inputs, kKernel})),
      scale_(make.filled(name + ".norm.weight", outputs, scale)),
      shift_(make.filled(name + ".norm.bias", outputs, 0)),
      mean_(make.buffer(name + ".norm.running_mean", outputs, 0)),
      variance_(make.buffer(name + ".norm.running_var", outputs, 1)) {}

at::Tensor Convolution::operator()(const at::Tensor& line, bool training) const {
  // A line is an image of one row in channels-last order, which the libraries take as it lies.
  const at::Tensor image = with_common_length(line).view({1, 1, -1, line.size(1)}).permute({0, 3, 1, 2});
  const at::Tensor features =
      at::conv2d(image, weight_.unsqueeze(2), {}, /*stride=*/{1}, /*padding=*/at::IntArrayRef{0, kKernel / 2});
  const at::Tensor rows = features.permute({0, 2, 3, 1}).flatten(0, 2).narrow(0, 0, line.size(0));
  return at::batch_norm(rows, scale_, shift_, mean_, variance_, training, /*momentum=*/0.1, /*eps=*/1e-5,
                        /*cudnn_enabled=*/true);
}

Lstm::Lstm(TensorMaker& make, const std::string& name, std::int64_t inputs, std::int64_t hidden) {
  const double bound = 1 / std::sqrt(static_cast<double>(hidden));
  input = make.uniform(name + ".weight_ih", {4 * hidden, inputs}, bound);
  recurrent = make.uniform(name + ".weight_hh", {4 * hidden, hidden}, bound);
  input_bias = make.uniform(name + ".bias_ih", {4 * hidden}, bound);
  recurrent_bias = make.uniform(name + ".bias_hh", {4 * hidden}, bound);
}

at::Tensor Lstm::operator()(const at::Tensor& sequence) const {
  std::vector<at::Tensor> weights{input, recurrent, input_bias, recurrent_bias};
  if (sequence.is_cuda()) weights = in_one_block(weights);
  const at::Tensor zeros = sequence.new_zeros({1, sequence.size(1), recurrent.size(1)});
  const at::Tensor outputs =
      std::get<0>(at::lstm(with_common_length(sequence), {zeros, zeros}, weights, /*has_biases=*/true, /*num_layers=*/1,
                           /*dropout=*/0, /*train=*/c10::GradMode::is_enabled(), /*bidirectional=*/false,
                           /*batch_first=*/false));
  return outputs.narrow(0, 0, sequence.size(0));
}

}  // namespace lockstep::tacotron2
