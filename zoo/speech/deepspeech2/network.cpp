#include "zoo/speech/deepspeech2/network.h"

#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"

#include "zoo/common/upload.h"

namespace lockstep {
namespace {

constexpr std::int64_t kKernelFrames = 11;
constexpr std::array<std::int64_t, 3> kKernelBands{41, 21, 21};
constexpr std::array<std::int64_t, 3> kChannelFactors{1, 1, 3};
constexpr double kReluCeiling = 20;

// Between layers, only real frames are kept, a row each, in the order of a packed sequence: by time, and within one
// time from the longest sample to the shortest. This says where each row lies in the padded forms.
struct Packing {
  Packing(const std::vector<std::int64_t>& lengths, std::int64_t padded_frames, c10::Device device)
      : frames(padded_frames), samples(std::ssize(lengths)) {
    std::vector<std::int64_t> order(lengths.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](std::int64_t sample) { return lengths[sample]; });
    const std::int64_t rows = std::reduce(lengths.begin(), lengths.end());
    std::vector<std::int64_t> places(3 * rows);
    std::vector<std::int64_t> running(lengths[order.front()]);
    for (std::int64_t frame = 0, row = 0; row < rows; ++frame) {
      for (const std::int64_t sample : order) {
        if (frame >= lengths[sample]) break;
        places[row] = (sample * frames) + frame;
        places[rows + row] = (frame * samples) + sample;
        places[(2 * rows) + row] = ((lengths[sample] - 1 - frame) * samples) + sample;
        ++running[frame];
        ++row;
      }
    }
    const at::Tensor all = upload_without_waiting(at::tensor(at::IntArrayRef{places}), device).view({3, rows});
    by_sample = all[0];
    by_time = all[1];
    by_time_reversed = all[2];
    batch_sizes = at::tensor(at::IntArrayRef{running});
  }

  [[nodiscard]] at::Tensor padded(const at::Tensor& rows, const at::Tensor& places) const {
    return rows.new_zeros({frames * samples, rows.size(1)}).index_copy_(0, places, rows);
  }

  std::int64_t frames;
  std::int64_t samples;
  at::Tensor by_sample;
  at::Tensor by_time;
  at::Tensor by_time_reversed;  // Each sample backwards, with its padding still at the end.
  at::Tensor batch_sizes;
};

// LibTorch's packed GRU on a CPU makes a gradient of the whole sequence for each step, which is quadratic. Here each
// direction runs forwards over padded input, where what follows a sample's end cannot reach it.
at::Tensor gru_on_cpu(const at::Tensor& rows, at::TensorList weights, const Packing& packing) {
  const at::Tensor start = rows.new_zeros({1, packing.samples, weights[1].size(1)});
  const auto one_way = [&](const at::Tensor& places, at::TensorList own) {
    const at::Tensor input = packing.padded(rows, places).view({packing.frames, packing.samples, -1});
    const at::Tensor states = std::get<0>(at::gru(input, start, own, /*has_biases=*/true, /*num_layers=*/1,
                                                  /*dropout=*/0, /*train=*/false, /*bidirectional=*/false,
                                                  /*batch_first=*/false));
    return states.flatten(0, 1).index_select(0, places);
  };
  const at::Tensor forwards = one_way(packing.by_time, weights.slice(0, 4));
  return forwards.add(one_way(packing.by_time_reversed, weights.slice(4)));
}

// cuDNN wants one block, the matrices before the biases; LibTorch warns at each call that has to make it. The
// parameters cannot lie in one for good, as evaluation swaps their memory for their averages'.
std::vector<at::Tensor> in_one_block(at::TensorList weights) {
  constexpr std::array<std::size_t, 8> kOrder{0, 1, 4, 5, 2, 3, 6, 7};
  std::vector<at::Tensor> flat;
  std::vector<std::int64_t> sizes;
  for (const std::size_t which : kOrder) {
    flat.push_back(weights[which].flatten());
    sizes.push_back(weights[which].numel());
  }
  const std::vector<at::Tensor> parts = at::cat(flat).split_with_sizes(sizes);
  std::vector<at::Tensor> views(kOrder.size());
  for (std::size_t at = 0; at < kOrder.size(); ++at) views[kOrder[at]] = parts[at].view(weights[kOrder[at]].sizes());
  return views;
}

at::Tensor gru_on_gpu(const at::Tensor& rows, at::TensorList weights, const Packing& packing) {
  const std::int64_t hidden = weights[1].size(1);
  const at::Tensor states = std::get<0>(at::gru(rows, packing.batch_sizes, rows.new_zeros({2, packing.samples, hidden}),
                                                in_one_block(weights),
                                                /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0,
                                                /*train=*/c10::GradMode::is_enabled(), /*bidirectional=*/true));
  return states.view({-1, 2, hidden}).sum(1);
}

// As PyTorch starts its layers. Drawn on the CPU, so that a seed means the same on every device.
at::Tensor drawn(at::IntArrayRef shape, std::int64_t fan) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan));
  return at::empty(shape).uniform_(-bound, bound);
}

}  // namespace

DeepSpeech2Network::DeepSpeech2Network(const DeepSpeech2Sizes& sizes, c10::Device device)
    : device_(device), dropout_(sizes.dropout) {
  std::int64_t channels = 1;
  std::int64_t bands = sizes.mels;
  for (std::int64_t layer = 0; layer < sizes.conv_layers; ++layer) {
    const std::int64_t filters = sizes.conv_channels * kChannelFactors.at(layer);
    const std::int64_t kernel_bands = kKernelBands.at(layer);
    const at::Tensor start =
        drawn({filters, channels, kernel_bands, kKernelFrames}, channels * kKernelFrames * kernel_bands);
    convolutions_.push_back(
        {add_parameter(text("conv.", layer, ".weight"), start), add_norm(text("conv_norm.", layer), filters)});
    channels = filters;
    bands = (bands + 1) / 2;
  }

  const std::int64_t hidden = sizes.hidden;
  std::int64_t width = channels * bands;
  for (std::int64_t layer = 0; layer < sizes.rnn_layers; ++layer) {
    Recurrence& recurrence = recurrences_.emplace_back();
    for (const char* direction : {"_l0", "_l0_reverse"}) {
      const auto add = [&](const char* name, at::IntArrayRef shape) {
        recurrence.weights.push_back(add_parameter(text("rnn.", layer, ".", name, direction), drawn(shape, hidden)));
      };
      add("weight_ih", {3 * hidden, width});
      add("weight_hh", {3 * hidden, hidden});
      add("bias_ih", {3 * hidden});
      add("bias_hh", {3 * hidden});
    }
    recurrence.norm = add_norm(text("rnn_norm.", layer), hidden);
    width = hidden;
  }
  output_weight_ = add_parameter("output.weight", drawn({sizes.classes, width}, width));
  output_bias_ = add_parameter("output.bias", drawn({sizes.classes}, width));
}

at::Tensor DeepSpeech2Network::add_parameter(std::string name, const at::Tensor& start) {
  tensors_.parameters.push_back(
      {.name = std::move(name), .tensor = start.to(device_).requires_grad_(), .decays = start.dim() > 1});
  return tensors_.parameters.back().tensor;
}

DeepSpeech2Network::Norm DeepSpeech2Network::add_norm(const std::string& name, std::int64_t channels) {
  const auto all = [&](double value) { return at::empty({channels}, at::TensorOptions{device_}).fill_(value); };
  Norm norm{add_parameter(name + ".weight", all(1)), add_parameter(name + ".bias", all(0)), all(0), all(1)};
  tensors_.buffers.push_back({.name = name + ".running_mean", .tensor = norm.mean});
  tensors_.buffers.push_back({.name = name + ".running_var", .tensor = norm.variance});
  return norm;
}

at::Tensor DeepSpeech2Network::normalise(const at::Tensor& rows, const Norm& norm) const {
  const at::Tensor values = rows.view({-1, norm.weight.size(0)});
  const bool has_variance = values.size(0) > 1;
  return at::batch_norm(values, norm.weight, norm.bias, norm.mean, norm.variance, training_ && has_variance,
                        /*momentum=*/0.1, /*eps=*/1e-5, /*cudnn_enabled=*/true)
      .view(rows.sizes());
}

DeepSpeech2Network::Scores DeepSpeech2Network::forward(const at::Tensor& features, at::IntArrayRef frames) const {
  Scores scores{.frames = frames.vec()};
  for (std::int64_t& length : scores.frames) length = scored_frames(length);
  const Packing packing{scores.frames, scored_frames(features.size(1)), device_};

  at::Tensor rows;
  for (const Convolution& layer : convolutions_) {
    const bool first = !rows.defined();
    const at::Tensor input = first ? features : packing.padded(rows, packing.by_sample);
    // With the bands as the last axis in place of time, a CPU takes up to twice as long.
    const at::Tensor planes =
        input.view({packing.samples, first ? features.size(1) : packing.frames, -1, layer.weight.size(1)})
            .transpose(1, 3);
    const at::Tensor maps = at::conv2d(planes.contiguous(), layer.weight, {}, /*stride=*/{2, first ? 2 : 1},
                                       /*padding=*/at::IntArrayRef{layer.weight.size(2) / 2, kKernelFrames / 2});
    rows = maps.transpose(1, 3).reshape({packing.samples * packing.frames, -1}).index_select(0, packing.by_sample);
    rows = at::hardtanh(normalise(rows, layer.norm), 0, kReluCeiling);
  }
  for (const Recurrence& layer : recurrences_) {
    const at::Tensor input = at::dropout(rows, dropout_, training_).to(at::kFloat);
    rows = normalise((device_.is_cpu() ? gru_on_cpu : gru_on_gpu)(input, layer.weights, packing), layer.norm);
  }
  rows = at::linear(at::dropout(rows, dropout_, training_), output_weight_, output_bias_);
  scores.padded = packing.padded(rows, packing.by_time).view({packing.frames, packing.samples, -1});
  return scores;
}

}  // namespace lockstep
