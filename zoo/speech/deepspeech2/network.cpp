#include "zoo/speech/deepspeech2/network.h"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::int64_t kKernelFrames = 11;
constexpr std::array<std::int64_t, 3> kKernelBands{41, 21, 21};
constexpr std::array<std::int64_t, 3> kChannelFactors{1, 1, 3};
constexpr double kReluCeiling = 20;

// Between layers, only real frames are kept, one row each, in the order of a packed sequence: by time, and within one
// time step from the longest sample to the shortest. This maps each row to its place in the padded layouts.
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

// LibTorch's packed GRU on a CPU allocates a gradient of the whole sequence at each step, which takes quadratic time.
// So each direction runs forwards over padded input instead, where trailing padding cannot affect a sample.
at::Tensor gru_on_cpu(const at::Tensor& rows, at::TensorList weights, const Packing& packing) {
  const at::Tensor start = rows.new_zeros({1, packing.samples, weights[1].size(1)});
  const auto one_direction = [&](const at::Tensor& places, at::TensorList own) {
    const at::Tensor input = packing.padded(rows, places).view({packing.frames, packing.samples, -1});
    const at::Tensor states = std::get<0>(at::gru(input, start, own, /*has_biases=*/true, /*num_layers=*/1,
                                                  /*dropout=*/0, /*train=*/false, /*bidirectional=*/false,
                                                  /*batch_first=*/false));
    return states.flatten(0, 1).index_select(0, places);
  };
  const at::Tensor forwards = one_direction(packing.by_time, weights.slice(0, 4));
  return forwards.add(one_direction(packing.by_time_reversed, weights.slice(4)));
}

// cuDNN wants both directions' matrices before their biases.
std::vector<at::Tensor> in_cudnn_layout(at::TensorList weights) {
  const auto swap_middle = [](std::vector<at::Tensor> eight) {
    std::swap_ranges(eight.begin() + 2, eight.begin() + 4, eight.begin() + 4);
    return eight;
  };
  return swap_middle(in_one_block(swap_middle(weights.vec())));
}

at::Tensor gru_on_gpu(const at::Tensor& rows, at::TensorList weights, const Packing& packing) {
  const std::int64_t hidden = weights[1].size(1);
  const at::Tensor states = std::get<0>(at::gru(rows, packing.batch_sizes, rows.new_zeros({2, packing.samples, hidden}),
                                                in_cudnn_layout(weights),
                                                /*has_biases=*/true, /*num_layers=*/1, /*dropout=*/0,
                                                /*train=*/c10::GradMode::is_enabled(), /*bidirectional=*/true));
  return states.view({-1, 2, hidden}).sum(1);
}

}  // namespace

DeepSpeech2Network::DeepSpeech2Network(const DeepSpeech2Sizes& sizes, c10::Device device)
    : device_(device), dropout_(sizes.dropout), builder_(device) {
  std::int64_t channels = 1;
  std::int64_t bands = sizes.mels;
  for (std::int64_t layer = 0; layer < sizes.conv_layers; ++layer) {
    const std::int64_t filters = sizes.conv_channels * kChannelFactors.at(layer);
    const std::int64_t kernel_bands = kKernelBands.at(layer);
    const at::Tensor weight =
        builder_.uniform(text("conv.", layer, ".weight"), {filters, channels, kernel_bands, kKernelFrames},
                         channels * kKernelFrames * kernel_bands);
    convolutions_.push_back({weight, BatchNorm{builder_, text("conv_norm.", layer), filters}});
    channels = filters;
    bands = (bands + 1) / 2;
  }

  const std::int64_t hidden = sizes.hidden;
  std::int64_t width = channels * bands;
  for (std::int64_t layer = 0; layer < sizes.rnn_layers; ++layer) {
    Recurrence& recurrence = recurrences_.emplace_back();
    for (const char* direction : {"_l0", "_l0_reverse"}) {
      const auto add = [&](const char* name, at::IntArrayRef shape) {
        recurrence.weights.push_back(builder_.uniform(text("rnn.", layer, ".", name, direction), shape, hidden));
      };
      add("weight_ih", {3 * hidden, width});
      add("weight_hh", {3 * hidden, hidden});
      add("bias_ih", {3 * hidden});
      add("bias_hh", {3 * hidden});
    }
    recurrence.norm = BatchNorm{builder_, text("rnn_norm.", layer), hidden};
    width = hidden;
  }
  output_weight_ = builder_.uniform("output.weight", {sizes.classes, width}, width);
  output_bias_ = builder_.uniform("output.bias", {sizes.classes}, width);
}

at::Tensor DeepSpeech2Network::normalise(const at::Tensor& rows, const BatchNorm& norm) const {
  const at::Tensor values = rows.view({-1, norm.weight.size(0)});
  const bool has_variance = values.size(0) > 1;
  return norm(values, training_ && has_variance).view(rows.sizes());
}

DeepSpeech2Network::Scores DeepSpeech2Network::forward(const at::Tensor& features, at::IntArrayRef frames) const {
  Scores scores{.frames = frames.vec()};
  for (std::int64_t& length : scores.frames) length = scored_frames(length);
  const Packing packing{scores.frames, scored_frames(features.size(1)), device_};

  at::Tensor rows;
  for (const Convolution& layer : convolutions_) {
    const bool first = !rows.defined();
    const at::Tensor input = first ? features : packing.padded(rows, packing.by_sample);
    // Time is the last axis, because with the bands last a CPU takes up to twice as long.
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
