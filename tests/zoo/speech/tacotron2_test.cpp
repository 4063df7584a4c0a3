#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>
#include <gtest/gtest.h>

#include <cmath>

#include "base/text.h"
#include "tests/support/scratch.h"
#include "zoo/speech/readers/audio.h"
#include "zoo/speech/tacotron2/network.h"
#include "zoo/speech/tacotron2/predictor.h"
#include "zoo/speech/tacotron2/task.h"

namespace lockstep::tacotron2 {
namespace {

double gap(const at::Tensor& one, const at::Tensor& other) { return one.sub(other).abs().max().item<double>(); }

// The textbook loop, for autograd to differentiate.
Attended attend_plainly(const AttentionInputs& in) {
  const std::int64_t samples = in.memory.size(0);
  at::Tensor state = in.gates.new_zeros({samples, in.recurrent.size(1)});
  at::Tensor cell = in.gates.new_zeros({samples, in.query.size(1)});
  at::Tensor weights = in.gates.new_zeros(in.padding.sizes());
  at::Tensor sum = weights;
  std::vector<at::Tensor> all_states;
  std::vector<at::Tensor> all_weights;
  for (std::int64_t step = 0; step < in.gates.size(0); ++step) {
    const std::vector<at::Tensor> gate = in.gates[step].add(state.mm(in.recurrent.t())).chunk(4, 1);
    cell = gate[1].sigmoid().mul(cell).add(gate[0].sigmoid().mul(gate[2].tanh()));
    at::Tensor output = gate[3].sigmoid().mul(cell.tanh());
    if (in.dropout.defined()) output = output.mul(in.dropout[step]);
    const at::Tensor located = at::conv1d(at::stack({weights, sum}, 1), in.location, {}, 1, "same").transpose(1, 2);
    const at::Tensor features = in.keys.add(located).add(output.mm(in.query.t()).unsqueeze(1)).tanh();
    weights = features.matmul(in.score).add(in.padding).softmax(1);
    sum = sum.add(weights);
    state = at::cat({weights.unsqueeze(1).bmm(in.memory).squeeze(1), output}, 1);
    all_states.push_back(state);
    all_weights.push_back(weights);
  }
  return {at::stack(all_states), at::stack(all_weights)};
}

void expect_autograds_results(std::int64_t steps, std::int64_t samples, std::int64_t letters, std::int64_t kernel,
                              bool dropout) {
  SCOPED_TRACE(text(steps, " steps, ", samples, " samples, ", letters, " letters, a kernel of ", kernel));
  const auto drawn = [](at::IntArrayRef shape) { return at::randn(shape, at::kDouble).mul_(0.7); };
  AttentionInputs in{.gates = drawn({steps, samples, 24}),
                     .memory = drawn({samples, letters, 4}),
                     .keys = drawn({samples, letters, 7}),
                     .recurrent = drawn({24, 10}),
                     .query = drawn({7, 6}),
                     .location = drawn({7, 2, kernel}),
                     .score = drawn({7}),
                     .padding = drawn({samples, letters}).zero_()};
  in.padding[-1].slice(0, 3).fill_(-INFINITY);
  if (dropout) in.dropout = drawn({steps, samples, 6}).bernoulli_(0.8).div_(0.8);
  const Attended pull{drawn({steps, samples, 10}), drawn({steps, samples, letters})};

  const auto results_of = [&](Attended (*function)(const AttentionInputs&)) {
    const std::vector leaves{in.gates, in.memory, in.keys, in.recurrent, in.query, in.location, in.score};
    for (const at::Tensor& leaf : leaves) leaf.requires_grad_().mutable_grad().reset();
    const Attended out = function(in);
    out.states.mul(pull.states).sum().add(out.weights.mul(pull.weights).sum()).backward();
    std::vector results{out.states, out.weights};
    for (const at::Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
  const std::vector<at::Tensor> ours = results_of(attend);
  const std::vector<at::Tensor> plain = results_of(attend_plainly);
  for (std::size_t at = 0; at < ours.size(); ++at) EXPECT_LT(gap(ours[at], plain[at]), 1e-10) << "result " << at;
}

TEST(Attention, GivesAutogradsValuesAndGradients) {
  at::manual_seed(1);
  expect_autograds_results(9, 3, 8, 5, true);
  expect_autograds_results(6, 2, 4, 31, false);
  expect_autograds_results(5, 2, 5, 1, false);
  expect_autograds_results(1, 1, 1, 3, true);
}

Settings default_settings() {
  const ModelInfo model = info();
  Settings settings = model.defaults;
  for (const ModelOption& option : model.options) settings.model_options[option.name] = option.default_value;
  return settings;
}

Settings tiny_settings() {
  Settings settings = default_settings();
  for (const char* name : {"encoder", "attention", "location-filters", "prenet", "decoder", "postnet", "mels"}) {
    settings.model_options[name] = std::int64_t{12};
  }
  settings.model_options["reduction"] = std::int64_t{3};
  return settings;
}

// The initial weights would hide bugs: the post-net adds nothing, and BatchNorm leaves zeros as they are.
void scramble_weights(const ModelTensors& tensors) {
  at::manual_seed(2);
  for (const Parameter& parameter : tensors.parameters) parameter.tensor.uniform_(-0.4, 0.4);
}

std::vector<float> tone(double hz, int samples) {
  std::vector<float> sound(samples);
  for (int at = 0; at < samples; ++at) sound[at] = static_cast<float>(0.3 * std::sin(2 * M_PI * hz * at / 22050));
  return sound;
}

TEST(Tacotron2, PaddingDoesNotChangeASamplesLoss) {
  const c10::NoGradGuard no_gradients;
  ScratchFolder folder;
  std::string manifest = "path,transcript\n";
  const std::vector<std::pair<std::string, int>> clips{
      {"a b", 9000}, {"a longer text", 5000}, {"b", 300}, {"ox", 6700}};
  for (const auto& [words, samples] : clips) {
    folder.write(text(samples, ".wav"), encode_wav(tone(samples / 10.0, samples), 22050));
    manifest += text(samples, ".wav,", words, "\n");
  }
  Settings settings = tiny_settings();
  settings.data = folder.write("clips.csv", manifest);
  settings.cache = folder.path("cache");
  settings.eval_share = 0;
  SilentLog log;
  const std::unique_ptr<Task> task = make_task(settings, c10::kCPU, log);
  scramble_weights(task->tensors());
  task->set_training(false);

  const std::vector<Sample> samples{{0}, {1}, {2}, {3}};
  Tallies apart;
  for (const Sample& sample : samples) {
    for (const auto& [name, tally] : task->evaluate(task->train_data().load({&sample, 1}))) {
      apart[name] = {apart[name].sum + tally.sum, apart[name].weight + tally.weight};
    }
  }
  const Tallies together = task->evaluate(task->train_data().load(samples));
  ASSERT_TRUE(together.contains("loss"));
  for (const auto& [name, tally] : together) {
    EXPECT_NEAR(tally.sum, apart[name].sum, 1e-5 * tally.sum) << name;
    EXPECT_EQ(tally.weight, 36 + 20 + 2 + 27) << name;
  }
}

TEST(Tacotron2, GenerationMatchesTeacherForcingOnItsOwnFrames) {
  const c10::NoGradGuard no_gradients;
  const Alphabet alphabet{"abc "};
  const Network network{shape_of(tiny_settings(), alphabet), c10::kCPU};
  scramble_weights(network.tensors());
  const auto set_stop_bias = [&](double bias) {
    std::ranges::find(network.tensors().parameters, "decoder.stop.bias", &Parameter::name)->tensor.fill_(bias);
  };
  const at::Tensor letters = at::tensor(at::IntArrayRef{letters_of("a cab", alphabet)});

  set_stop_bias(-20);
  const Decoded generated = network.generate(letters, 7, /*prenet_dropout=*/false);
  const Decoded forced = network.teacher_forced(letters.unsqueeze(0), Ragged{{6}, 6, c10::kCPU}, generated.coarse,
                                                Ragged{{21}, 21, c10::kCPU});
  EXPECT_LT(gap(generated.refined, forced.refined), 1e-5);
  EXPECT_LT(gap(generated.stops, forced.stops), 1e-5);
  EXPECT_LT(gap(generated.alignment, forced.alignment), 1e-5);

  set_stop_bias(20);
  EXPECT_EQ(network.generate(letters, 7, /*prenet_dropout=*/false).refined.size(1), 3);
}

TEST(GriffinLim, FindsASoundWithTheSpectrogram) {
  const LogMel log_mel{mel_shape_of(default_settings())};
  const auto log_mels_of = [&](std::span<const float> sound) {
    return at::tensor(at::ArrayRef<float>{log_mel.of(sound)}).view({-1, 80});
  };
  std::vector<float> sound = tone(440, 5000);
  for (const float sample : tone(1500, 5000)) sound.push_back(sample);
  const at::Tensor wanted = log_mels_of(sound);
  const auto error_after = [&](std::int64_t iterations) {
    at::manual_seed(3);
    const at::Tensor found = griffin_lim(wanted, log_mel, iterations);
    const at::Tensor rebuilt = log_mels_of({found.const_data_ptr<float>(), static_cast<std::size_t>(found.numel())});
    return rebuilt.exp().sub(wanted.exp()).norm().div(wanted.exp().norm()).item<double>();
  };
  EXPECT_GT(error_after(0), 0.4);
  EXPECT_LT(error_after(48), 0.2);
  EXPECT_EQ(griffin_lim(wanted.narrow(0, 0, 1), log_mel, 2).numel(), 128);
}

}  // namespace
}  // namespace lockstep::tacotron2
