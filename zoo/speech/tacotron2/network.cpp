#include "zoo/speech/tacotron2/network.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <limits>

namespace lockstep::tacotron2 {
namespace {

constexpr double kPrenetDropout = 0.5;
constexpr double kLstmDropout = 0.1;
constexpr double kTanhGain = 5.0 / 3;
constexpr double kRareStop = -3;  // The stop logit's initial bias. Few steps are a clip's last.

std::vector<Convolution> make_encoder(ModelBuilder& builder, const Shape& shape) {
  std::vector<Convolution> layers;
  layers.reserve(shape.encoder_layers);
  for (std::int64_t layer = 0; layer < shape.encoder_layers; ++layer) {
    layers.emplace_back(builder, "encoder." + std::to_string(layer), shape.encoder, shape.encoder);
  }
  return layers;
}

// The last layer's scale starts at zero, so that the post-net starts by adding nothing.
std::vector<Convolution> make_postnet(ModelBuilder& builder, const Shape& shape) {
  std::vector<Convolution> layers;
  layers.reserve(shape.postnet_layers);
  for (std::int64_t layer = 0; layer < shape.postnet_layers; ++layer) {
    const bool last = layer + 1 == shape.postnet_layers;
    layers.emplace_back(builder, "postnet." + std::to_string(layer), layer == 0 ? shape.mels : shape.postnet,
                        last ? shape.mels : shape.postnet, last ? 0 : 1);
  }
  return layers;
}

}  // namespace

Network::Network(const Shape& shape, c10::Device device)
    : shape_(shape),
      builder_(device),
      mean_(builder_.buffer("mean", at::zeros({shape.mels}), /*constant=*/true)),
      deviation_(builder_.buffer("std", at::ones({shape.mels}), /*constant=*/true)),
      embedding_(builder_.glorot("embedding.weight", {shape.alphabet, shape.encoder})),
      encoder_(make_encoder(builder_, shape)),
      rightward_(builder_, "encoder.rightward", shape.encoder, shape.encoder / 2),
      leftward_(builder_, "encoder.leftward", shape.encoder, shape.encoder / 2),
      prenet_first_(builder_.glorot("prenet.0.weight", {shape.prenet, shape.mels})),
      prenet_second_(builder_.glorot("prenet.1.weight", {shape.prenet, shape.prenet})),
      attention_lstm_(builder_, "attention.lstm", shape.prenet + shape.encoder, shape.decoder),
      keys_(builder_.glorot("attention.keys.weight", {shape.attention, shape.encoder}, kTanhGain)),
      query_(builder_.glorot("attention.query.weight", {shape.attention, shape.decoder}, kTanhGain)),
      location_filters_(
          builder_.glorot("attention.filters.weight", {shape.location_filters, 2, shape.location_kernel})),
      location_(builder_.glorot("attention.location.weight", {shape.attention, shape.location_filters}, kTanhGain)),
      score_(builder_.glorot("attention.score.weight", {1, shape.attention})),
      decoder_lstm_(builder_, "decoder.lstm", shape.encoder + shape.decoder, shape.decoder),
      frames_(builder_.glorot("decoder.frames.weight", {shape.reduction * shape.mels, shape.encoder + shape.decoder})),
      frames_bias_(builder_.filled("decoder.frames.bias", shape.reduction * shape.mels, 0)),
      stop_(builder_.glorot("decoder.stop.weight", {1, shape.encoder + shape.decoder})),
      stop_bias_(builder_.filled("decoder.stop.bias", 1, kRareStop)),
      postnet_(make_postnet(builder_, shape)) {}

void Network::standardise_like(const at::Tensor& log_mels) {
  const at::Tensor mean = log_mels.mean(0);
  mean_.copy_(mean);
  // Bands above a recording's own range are constant, and their noise must not be magnified.
  deviation_.copy_(log_mels.sub(mean).square_().mean(0).sqrt_().clamp_min_(1));
}

at::Tensor Network::encode(const at::Tensor& letters, const Ragged& text) const {
  at::Tensor packed = text.pack(at::embedding(embedding_, letters));
  for (const Convolution& convolve : encoder_) {
    packed = text.with_zero_gaps(at::dropout(convolve(packed, training_).relu(), shape_.dropout, training_));
  }
  // With the padding last in both directions, neither LSTM needs a packed sequence, for which oneDNN has no kernel.
  const at::Tensor features = text.unpack(packed);
  const auto read = [](const Lstm& lstm, const at::Tensor& x) { return lstm(x.transpose(0, 1)).transpose(0, 1); };
  return at::cat({read(rightward_, features), text.reversed(read(leftward_, text.reversed(features)))}, 2);
}

at::Tensor Network::gates_from(const at::Tensor& frames, bool dropout) const {
  at::Tensor x = at::dropout(at::linear(frames, prenet_first_).relu(), kPrenetDropout, dropout);
  x = at::dropout(at::linear(x, prenet_second_).relu(), kPrenetDropout, dropout);
  return at::linear(x, attention_lstm_.input.narrow(1, 0, shape_.prenet),
                    attention_lstm_.input_bias.add(attention_lstm_.recurrent_bias));
}

// Attention runs in fp32 at any precision, because the running sum of its weights would lose small terms.
AttentionInputs Network::attention_inputs(const at::Tensor& gates, const at::Tensor& memory, const Ragged& text) const {
  const at::Tensor& like = score_;
  AttentionInputs inputs{
      .gates = gates.to(at::kFloat),
      .memory = memory.to(at::kFloat).contiguous(),
      .keys = at::linear(memory, keys_).to(at::kFloat),
      .recurrent = at::cat({attention_lstm_.input.slice(1, shape_.prenet), attention_lstm_.recurrent}, 1),
      .query = query_,
      // No nonlinearity lies between the filters and their projection, so they fold into one convolution.
      .location = location_.mm(location_filters_.flatten(1)).view({shape_.attention, 2, -1}).to(at::kFloat),
      .score = score_.squeeze(0),
      .padding = like.new_zeros(text.mask().sizes())
                     .masked_fill_(text.mask().logical_not(), -std::numeric_limits<float>::infinity())};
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
  at::Tensor packed = sound.pack(coarse);
  for (const Convolution& convolve : postnet_) {
    packed = convolve(packed, training_);
    if (&convolve == &postnet_.back()) break;
    packed = sound.with_zero_gaps(at::dropout(packed.tanh(), shape_.dropout, training_));
  }
  return coarse.add(sound.unpack(packed));
}

// Only attend() runs step by step. The layers before and after it process whole clips at once.
Decoded Network::teacher_forced(const at::Tensor& letters, const Ragged& text, const at::Tensor& target,
                                const Ragged& sound) const {
  const at::Tensor memory = encode(letters, text);
  const at::Tensor last_frames = target.slice(1, shape_.reduction - 1, -1, shape_.reduction).transpose(0, 1);
  const at::Tensor gates = gates_from(at::constant_pad_nd(last_frames, {0, 0, 0, 0, 1, 0}), training_);
  const Attended attended = attend(attention_inputs(gates, memory, text));
  const at::Tensor outputs = at::dropout(decoder_lstm_(attended.states), kLstmDropout, training_);
  const auto [coarse, stops] = frames_and_stops(outputs, attended.states);
  return {coarse, refine(coarse, sound), stops, attended.weights.transpose(0, 1)};
}

Decoded Network::generate(const at::Tensor& letters, std::int64_t max_steps, bool prenet_dropout) const {
  const Ragged text{{letters.size(0)}, letters.size(0), letters.device()};
  const at::Tensor gates = score_.new_empty({max_steps, 1, 4 * shape_.decoder});
  AttentionSteps attention{attention_inputs(gates, encode(letters.unsqueeze(0), text), text)};
  at::Tensor frame = gates.new_zeros({1, shape_.mels});
  at::Tensor output = gates.new_zeros({1, shape_.decoder});
  at::Tensor cell = output;
  std::vector<at::Tensor> all_frames;
  std::vector<at::Tensor> all_stops;
  for (std::int64_t step = 0; step < max_steps; ++step) {
    gates[step].copy_(gates_from(frame, prenet_dropout));
    const at::Tensor state = attention.run(step);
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
