// Deep Speech 2 (Amodei and others, 2015): convolutions over time and frequency, then bidirectional GRUs whose two
// directions are summed, with batch normalisation throughout. Padding reaches neither a sample's scores nor the norms.
#pragma once

#include "worker/task/task.h"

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

  [[nodiscard]] const ModelTensors& tensors() const { return tensors_; }
  void set_training(bool training) { training_ = training; }

  struct Scores {
    at::Tensor padded;  // [frames, samples, classes], before the softmax.
    std::vector<std::int64_t> frames;
  };

  // `features` is [samples, frames, mels], and zero past each sample's `frames`.
  [[nodiscard]] Scores forward(const at::Tensor& features, at::IntArrayRef frames) const;

 private:
  struct Norm {
    at::Tensor weight;
    at::Tensor bias;
    at::Tensor mean;
    at::Tensor variance;
  };
  struct Convolution {
    at::Tensor weight;
    Norm norm;
  };
  struct Recurrence {
    std::vector<at::Tensor> weights;  // As at::gru takes them.
    Norm norm;
  };

  at::Tensor add_parameter(std::string name, const at::Tensor& start);
  Norm add_norm(const std::string& name, std::int64_t channels);
  [[nodiscard]] at::Tensor normalise(const at::Tensor& rows, const Norm& norm) const;

  c10::Device device_;
  double dropout_;
  bool training_ = true;
  ModelTensors tensors_;
  std::vector<Convolution> convolutions_;
  std::vector<Recurrence> recurrences_;
  at::Tensor output_weight_;
  at::Tensor output_bias_;
};

}  // namespace lockstep
