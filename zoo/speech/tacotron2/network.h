// Tacotron 2 (Shen and others, 2018): letters in, a log-mel spectrogram out. As in the common implementations, the
// first of the decoder's two LSTMs asks the attention and the second only reads from it.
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
  [[nodiscard]] const ModelTensors& tensors() const { return make_.all(); }
  void set_training(bool training) { training_ = training; }

  void standardise_like(const at::Tensor& log_mels);  // [frames, mels]
  [[nodiscard]] at::Tensor standardised(const at::Tensor& log_mels) const { return log_mels.sub(mean_).div_(spread_); }
  [[nodiscard]] at::Tensor as_log_mels(const at::Tensor& frames) const { return frames.mul(spread_).add_(mean_); }

  // Each step is given the true frame before it.
  [[nodiscard]] Decoded follow(const at::Tensor& letters, const Ragged& text, const at::Tensor& target,
                               const Ragged& sound) const;

  // Each step is given the frame that the last one made, until the stop token. `letters` is one text, and there are no
  // gradients. The published model keeps the pre-net's dropout even now; that is `varied`.
  [[nodiscard]] Decoded speak(const at::Tensor& letters, std::int64_t most_steps, bool varied) const;

 private:
  [[nodiscard]] at::Tensor encode(const at::Tensor& letters, const Ragged& text) const;
  [[nodiscard]] at::Tensor gates_from(const at::Tensor& frames, bool dropout) const;
  [[nodiscard]] AttentionInputs attention_inputs(const at::Tensor& gates, const at::Tensor& memory,
                                                 const Ragged& text) const;
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> frames_and_stops(const at::Tensor& outputs,
                                                                   const at::Tensor& states) const;
  [[nodiscard]] at::Tensor refine(const at::Tensor& coarse, const Ragged& sound) const;

  Shape shape_;
  TensorMaker make_;
  bool training_ = false;

  // In the order of use, which is then that of tensors().
  at::Tensor mean_;
  at::Tensor spread_;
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
