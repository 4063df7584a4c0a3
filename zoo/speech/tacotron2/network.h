// Tacotron 2 (Shen et al., 2018), which turns letters into a log-mel spectrogram. As in the common implementations, the
// first of the decoder's two LSTMs gives the attention's query, and the second only reads the attention's context.
#pragma once

#include "zoo/speech/tacotron2/attention.h"
#include "zoo/speech/tacotron2/layers.h"
#include "zoo/speech/tacotron2/options.h"

namespace lockstep::tacotron2 {

// Spectrograms are standardised, and hold a whole number of steps.
struct Decoded {
  at::Tensor coarse;     // [samples, frames, mels]
  at::Tensor refined;    // The same, after the post-net.
  at::Tensor stops;      // [samples, steps], as logits.
  at::Tensor alignment;  // [samples, steps, letters]
};

class Network {
 public:
  Network(const Shape& shape, c10::Device device);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const ModelTensors& tensors() const { return builder_.tensors(); }
  void set_training(bool training) { training_ = training; }

  void standardise_like(const at::Tensor& log_mels);  // [frames, mels]
  [[nodiscard]] at::Tensor standardised(const at::Tensor& log_mels) const {
    return log_mels.sub(mean_).div_(deviation_);
  }
  [[nodiscard]] at::Tensor as_log_mels(const at::Tensor& frames) const { return frames.mul(deviation_).add_(mean_); }

  // For training and evaluation: each decoder step is given the true previous frame.
  [[nodiscard]] Decoded teacher_forced(const at::Tensor& letters, const Ragged& text, const at::Tensor& target,
                                       const Ragged& sound) const;

  // For inference on one text, without gradients: each step is given the last step's frame, until the stop token. The
  // paper keeps the pre-net's dropout on even here, which `prenet_dropout` chooses.
  [[nodiscard]] Decoded generate(const at::Tensor& letters, std::int64_t max_steps, bool prenet_dropout) const;

 private:
  [[nodiscard]] at::Tensor encode(const at::Tensor& letters, const Ragged& text) const;
  [[nodiscard]] at::Tensor gates_from(const at::Tensor& frames, bool dropout) const;
  [[nodiscard]] AttentionInputs attention_inputs(const at::Tensor& gates, const at::Tensor& memory,
                                                 const Ragged& text) const;
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> frames_and_stops(const at::Tensor& outputs,
                                                                   const at::Tensor& states) const;
  [[nodiscard]] at::Tensor refine(const at::Tensor& coarse, const Ragged& sound) const;

  Shape shape_;
  ModelBuilder builder_;
  bool training_ = false;

  // These are declared in the order of their use in forward, which makes that the order of tensors().
  at::Tensor mean_;
  at::Tensor deviation_;
  at::Tensor embedding_;
  std::vector<Convolution> encoder_;
  Lstm rightward_;
  Lstm leftward_;
  at::Tensor prenet_first_;
  at::Tensor prenet_second_;
  Lstm attention_lstm_;
  at::Tensor keys_;
  at::Tensor query_;
  at::Tensor location_filters_;
  at::Tensor location_;
  at::Tensor score_;
  Lstm decoder_lstm_;
  at::Tensor frames_;
  at::Tensor frames_bias_;
  at::Tensor stop_;
  at::Tensor stop_bias_;
  std::vector<Convolution> postnet_;
};

}  // namespace lockstep::tacotron2
