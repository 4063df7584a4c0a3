#include "zoo/speech/tacotron2/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell.h>

#include <limits>

namespace lockstep::tacotron2 {
namespace {

constexpr double kPrenetDropout = 0.5;
constexpr double kLstmDropout = 0.1;
constexpr double kTanhGain = 5.0 / 3;
constexpr double kRareStop = -3;  // A first logit near the share of steps that are last.

std::vector<Convolution> make_encoder(TensorMaker& make, const Shape& shape) {
  std::vector<Convolution> layers;
  layers.reserve(shape.encoder_layers);
  for (std::int64_t layer = 0; layer < shape.encoder_layers; ++layer) {
    layers.emplace_back(make, "encoder." + std::to_string(layer), shape.encoder, shape.encoder);
  }
  return layers;
}

// The last layer's scale starts at zero, so that the post-net starts by adding nothing.
std::vector<Convolution> make_postnet(TensorMaker& make, const Shape& shape) {
  std::vector<Convolution> layers;
  layers.reserve(shape.postnet_layers);
  for (std::int64_t layer = 0; layer < shape.postnet_layers; ++layer) {
    const bool last = layer + 1 == shape.postnet_layers;
    layers.emplace_back(make, "postnet." + std::to_string(layer), layer == 0 ? shape.mels : shape.postnet,
                        last ? shape.mels : shape.postnet, last ? 0 : 1);
  }
  return layers;
}

}  // namespace

Network::Network(const Shape& shape, c10::Device device)
    : shape_(shape),
      make_(device),
      mean_(make_.buffer("mean", shape.mels, 0, /*constant=*/true)),
      spread_(make_.buffer("std", shape.mels, 1, /*constant=*/true)),
      embedding_(make_.glorot("embedding.weight", {shape.alphabet, shape.encoder})),
      encoder_(make_encoder(make_, shape)),
      rightward_(make_, "encoder.rightward", shape.encoder, shape.encoder / 2),
      leftward_(make_, "encoder.leftward", shape.encoder, shape.encoder / 2),
      prenet_first_(make_.glorot("prenet.0.weight", {shape.prenet, shape.mels})),
      prenet_second_(make_.glorot("prenet.1.weight", {shape.prenet, shape.prenet})),
      attention_lstm_(make_, "attention.lstm", shape.prenet + shape.encoder, shape.decoder),
      keys_(make_.glorot("attention.keys.weight", {shape.attention, shape.encoder}, kTanhGain)),
      query_(make_.glorot("attention.query.weight", {shape.attention, shape.decoder}, kTanhGain)),
      location_filters_(make_.glorot("attention.filters.weight", {shape.location_filters, 2, shape.location_kernel})),
      location_(make_.glorot("attention.location.weight", {shape.attention, shape.location_filters}, kTanhGain)),
      score_(make_.glorot("attention.score.weight", {1, shape.attention})),
      decoder_lstm_(make_, "decoder.lstm", shape.encoder + shape.decoder, shape.decoder),
      frames_(make_.glorot("decoder.frames.weight", {shape.reduction * shape.mels, shape.encoder + shape.decoder})),
      frames_bias_(make_.filled("decoder.frames.bias", shape.reduction * shape.mels, 0)),
      stop_(make_.glorot("decoder.stop.weight", {1, shape.encoder + shape.decoder})),
      stop_bias_(make_.filled("decoder.stop.bias", 1, kRareStop)),
      postnet_(make_postnet(make_, shape)) {}

void Network::standardise_like(const at::Tensor& log_mels) {
  const at::Tensor mean = log_mels.mean(0);
  mean_.copy_(mean);
  // Bands above a recording's own range are constant, and their noise must not be magnified.
  spread_.copy_(log_mels.sub(mean).square_().mean(0).sqrt_().clamp_min_(1));
}

at::Tensor Network::encode(const at::Tensor& letters, const Ragged& text) const {
  at::Tensor line = text.to_line(at::embedding(embedding_, letters));
  for (const Convolution& convolve : encoder_) {
    line = text.with_zero_gaps(at::dropout(convolve(line, training_).relu(), shape_.dropout, training_));
  }
  // With the padding last in both directions, neither LSTM needs a packed sequence, for which oneDNN has no kernel.
  const at::Tensor features = text.from_line(line);
  const auto read = [](const Lstm& lstm, const at::Tensor& x) { return lstm(x.transpose(0, 1)).transpose(0, 1); };
  return at::cat({read(rightward_, features), text.reversed(read(leftward_, text.reversed(features)))}, 2);
}

at::Tensor Network::gates_from(const at::Tensor& frames, bool dropout) const {
  at::Tensor x = at::dropout(at::linear(frames, prenet_first_).relu(), kPrenetDropout, dropout);
  x = at::dropout(at::linear(x, prenet_second_).relu(), kPrenetDropout, dropout);
  return at::linear(x, attention_lstm_.input.narrow(1, 0, shape_.prenet),
                    attention_lstm_.input_bias.add(attention_lstm_.recurrent_bias));
}

// In floats at any precision: the sum of the weights so far would lose its small terms.
AttentionInputs Network::attention_inputs(const at::Tensor& gates, const at::Tensor& memory, const Ragged& text) const {
  const at::Tensor& like = score_;
  AttentionInputs inputs{
      .gates = gates.to(at::kFloat),
      .memory = memory.to(at::kFloat).contiguous(),
      .keys = at::linear(memory, keys_).to(at::kFloat),
      .recurrent = at::cat({attention_lstm_.input.slice(1, shape_.prenet), attention_lstm_.recurrent}, 1),
      .query = query_,
      // The filters and their projection have nothing between them, so they are one convolution.
      .location = location_.mm(location_filters_.flatten(1)).view({shape_.attention, 2, -1}).to(at::kFloat),
      .score = score_.squeeze(0),
      .padding = like.new_zeros(text.present().sizes())
                     .masked_fill_(text.present().logical_not(), -std::numeric_limits<float>::infinity())};
  if (training_) {
    constexpr double kKept = 1 - kLstmDropout;
    inputs.dropout = like.new_empty({gates.size(0), gates.size(1), shape_.decoder}).bernoulli_(kKept).div_(kKept);
  }
  return inputs;
}

// From [steps, samples, ...] to [samples, frames, mels] and [samples, steps].
std::pair<at::Tensor, at::Tensor> Network::frames_and_stops(const at::Tensor& outputs, const at::Tensor& states) const {
  const at::Tensor features =
      at::cat({states.narrow(2, 0, shape_.encoder).transpose(0, 1), outputs.to(at::kFloat).transpose(0, 1)}, 2);
  return {at::linear(features, frames_, frames_bias_).view({features.size(0), -1, shape_.mels}).to(at::kFloat),
          at::linear(features, stop_, stop_bias_).squeeze(2).to(at::kFloat)};
}

at::Tensor Network::refine(const at::Tensor& coarse, const Ragged& sound) const {
  at::Tensor line = sound.to_line(coarse);
  for (const Convolution& convolve : postnet_) {
    line = convolve(line, training_);
    if (&convolve == &postnet_.back()) break;
    line = sound.with_zero_gaps(at::dropout(line.tanh(), shape_.dropout, training_));
  }
  return coarse.add(sound.from_line(line));
}

// Only attend() goes step by step. The pre-net before it, and the second LSTM and all else after it, take whole clips.
Decoded Network::follow(const at::Tensor& letters, const Ragged& text, const at::Tensor& target,
                        const Ragged& sound) const {
  const at::Tensor memory = encode(letters, text);
  const at::Tensor last_frames = target.slice(1, shape_.reduction - 1, -1, shape_.reduction).transpose(0, 1);
  const at::Tensor gates = gates_from(at::constant_pad_nd(last_frames, {0, 0, 0, 0, 1, 0}), training_);
  const Attended attended = attend(attention_inputs(gates, memory, text));
  const at::Tensor outputs = at::dropout(decoder_lstm_(attended.states), kLstmDropout, training_);
  const auto [coarse, stops] = frames_and_stops(outputs, attended.states);
  return {coarse, refine(coarse, sound), stops, attended.weights.transpose(0, 1)};
}

Decoded Network::speak(const at::Tensor& letters, std::int64_t most_steps, bool varied) const {
  const Ragged text{{letters.size(0)}, letters.size(0), letters.device()};
  const at::Tensor gates = score_.new_empty({most_steps, 1, 4 * shape_.decoder});
  AttentionSteps attention{attention_inputs(gates, encode(letters.unsqueeze(0), text), text)};
  at::Tensor frame = gates.new_zeros({1, shape_.mels});
  at::Tensor output = gates.new_zeros({1, shape_.decoder});
  at::Tensor cell = output;
  std::vector<at::Tensor> all_frames;
  std::vector<at::Tensor> all_stops;
  for (std::int64_t step = 0; step < most_steps; ++step) {
    gates[step].copy_(gates_from(frame, varied));
    const at::Tensor state = attention.take(step);
    const Lstm& lstm = decoder_lstm_;
    std::tie(output, cell) =
        at::lstm_cell(state, {output, cell}, lstm.input, lstm.recurrent, lstm.input_bias, lstm.recurrent_bias);
    const auto [frames, stop] = frames_and_stops(output.unsqueeze(0), state.unsqueeze(0));
    all_frames.push_back(frames);
    all_stops.push_back(stop);
    if (stop.item<float>() > 0) break;
    frame = frames.select(1, -1);
  }
  const at::Tensor coarse = at::cat(all_frames, 1);
  return {coarse, refine(coarse, Ragged{{coarse.size(1)}, coarse.size(1), coarse.device()}), at::cat(all_stops, 1),
          attention.tape().weights.narrow(0, 0, std::ssize(all_stops)).transpose(0, 1)};
}

}  // namespace lockstep::tacotron2
