// Deep Speech 2 (Amodei et al., 2015): convolutions over time and frequency, then bidirectional GRUs whose directions
// are summed, with BatchNorm throughout. Padding affects neither a sample's scores nor BatchNorm's statistics.
#pragma once

#include "zoo/common/layers.h"

namespace lockstep {

struct DeepSpeech2Sizes {
  std::int64_t mels = 0;
  std::int64_t conv_layers = 0;  // 1 to 3.
  std::int64_t conv_channels = 0;
  std::int64_t rnn_layers = 0;
  std::int64_t hidden = 0;
  std::int64_t classes = 0;
  double dropout = 0;
};

class DeepSpeech2Network {
 public:
  DeepSpeech2Network(const DeepSpeech2Sizes& sizes, c10::Device device);

  static std::int64_t scored_frames(std::int64_t frames) { return (frames + 1) / 2; }

  [[nodiscard]] const ModelTensors& tensors() const { return builder_.tensors(); }
  void set_training(bool training) { training_ = training; }

  struct Scores {
    at::Tensor padded;  // [frames, samples, classes], before the softmax.
    std::vector<std::int64_t> frames;
  };

  // `features` is [samples, frames, mels], and zero past each sample's `frames`.
  [[nodiscard]] Scores forward(const at::Tensor& features, at::IntArrayRef frames) const;

 private:
  struct Convolution {
    at::Tensor weight;
    BatchNorm norm;
  };
  struct Recurrence {
    std::vector<at::Tensor> weights;  // As at::gru takes them.
    BatchNorm norm;
  };

  [[nodiscard]] at::Tensor normalise(const at::Tensor& rows, const BatchNorm& norm) const;

  c10::Device device_;
  double dropout_;
  bool training_ = true;
  ModelBuilder builder_;
  std::vector<Convolution> convolutions_;
  std::vector<Recurrence> recurrences_;
  at::Tensor output_weight_;
  at::Tensor output_bias_;
};

}  // namespace lockstep
