#include "zoo/speech/tacotron2/layers.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <bit>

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

}  // namespace

Ragged::Ragged(at::IntArrayRef lengths, std::int64_t width, c10::Device device) {
  std::vector<std::int64_t> pack_indices;
  std::vector<float> not_gap;
  std::vector<std::int64_t> unpack_indices;
  std::vector<std::int64_t> reversed;
  for (const std::int64_t length : lengths) {
    const std::int64_t row = std::ssize(unpack_indices);
    for (std::int64_t at = 0; at < width; ++at) {
      unpack_indices.push_back(std::ssize(pack_indices) + std::min(at, length));
      reversed.push_back(row + (at < length ? length - 1 - at : at));
    }
    for (std::int64_t at = 0; at < length + (kKernel / 2); ++at) {
      pack_indices.push_back(row + (at < length ? at : 0));
      not_gap.push_back(at < length ? 1 : 0);
    }
  }
  const auto on_device = [&](at::IntArrayRef values) { return upload_without_waiting(at::tensor(values), device); };
  lengths_ = on_device(lengths).unsqueeze(1);
  mask_ = at::arange(width, lengths_.options()).lt(lengths_);
  pack_indices_ = on_device(pack_indices);
  not_gap_ = upload_without_waiting(at::tensor(at::ArrayRef<float>{not_gap}), device).unsqueeze(1);
  unpack_indices_ = on_device(unpack_indices);
  reversed_ = on_device(reversed);
}

at::Tensor Ragged::pack(const at::Tensor& padded) const {
  return with_zero_gaps(padded.flatten(0, 1).index_select(0, pack_indices_));
}

at::Tensor Ragged::unpack(const at::Tensor& packed) const {
  return packed.index_select(0, unpack_indices_).unflatten(0, mask_.sizes());
}

at::Tensor Ragged::reversed(const at::Tensor& padded) const {
  return padded.flatten(0, 1).index_select(0, reversed_).view(padded.sizes());
}

Convolution::Convolution(ModelBuilder& builder, const std::string& name, std::int64_t inputs, std::int64_t outputs,
                         double scale)
    : weight_(builder.glorot(name + ".conv.weight", {outputs, inputs, kKernel})),
      norm_(builder, name + ".norm", outputs, scale) {}

at::Tensor Convolution::operator()(const at::Tensor& packed, bool training) const {
  // The sequence is viewed as a channels-last image of one row, which oneDNN and cuDNN accept without a copy.
  const at::Tensor image = with_common_length(packed).view({1, 1, -1, packed.size(1)}).permute({0, 3, 1, 2});
  const at::Tensor features =
      at::conv2d(image, weight_.unsqueeze(2), {}, /*stride=*/{1}, /*padding=*/at::IntArrayRef{0, kKernel / 2});
  return norm_(features.permute({0, 2, 3, 1}).flatten(0, 2).narrow(0, 0, packed.size(0)), training);
}

Lstm::Lstm(ModelBuilder& builder, const std::string& name, std::int64_t inputs, std::int64_t hidden)
    : input(builder.uniform(name + ".weight_ih", {4 * hidden, inputs}, hidden)),
      recurrent(builder.uniform(name + ".weight_hh", {4 * hidden, hidden}, hidden)),
      input_bias(builder.uniform(name + ".bias_ih", {4 * hidden}, hidden)),
      recurrent_bias(builder.uniform(name + ".bias_hh", {4 * hidden}, hidden)) {}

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
