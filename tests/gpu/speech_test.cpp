// CTC through cuDNN, and Deep Speech 2's network, on the first GPU against the CPU.
#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <numeric>

#include "base/text.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/gpu/harness.h"
#include "zoo/speech/deepspeech2/ctc_loss.h"
#include "zoo/speech/deepspeech2/network.h"

namespace lockstep::harness {
namespace {

using Lengths = std::vector<std::int64_t>;
constexpr std::int64_t kClasses = 29;

struct CountingLog final : Log {
  void write(Severity /*severity*/, std::string_view /*message*/) override { ++lines; }
  int lines = 0;
};

struct Result {
  at::Tensor losses;
  at::Tensor gradients;
};

at::Tensor letters_for(const Lengths& lengths) {
  return at::empty({std::reduce(lengths.begin(), lengths.end())}, at::kInt).random_(1, kClasses);
}

void expect_close(const Result& result, const Result& expected) {
  const auto error = [](const at::Tensor& ours, const at::Tensor& right) {
    return ours.sub(right).norm().item<double>() / right.norm().item<double>();
  };
  const double of_losses = error(result.losses, expected.losses);
  const double of_gradients = error(result.gradients, expected.gradients);
  expect(of_losses < 1e-4 && of_gradients < 5e-3,
         text("it matches the CPU (the relative errors are ", of_losses, " and ", of_gradients, ")"));
}

void check_ctc(const Lengths& frames, const Lengths& lengths, bool exact, int notices) {
  at::globalContext().setDeterministicAlgorithms(exact, /*warn_only=*/false);
  const at::Tensor scores = at::empty({std::ranges::max(frames), std::ssize(frames), kClasses}).normal_();
  const at::Tensor letters = letters_for(lengths);
  CountingLog log;
  CtcLoss ctc{log};
  const auto on = [&](c10::Device device) {
    const at::Tensor input = scores.to(device).clone().requires_grad_();
    const at::Tensor losses = ctc(input, {letters, lengths, frames});
    losses.sum().mul(3).backward();
    return Result{losses.detach().cpu(), input.grad().cpu()};
  };
  const Result first = on(at::kCUDA);
  const Result second = on(at::kCUDA);
  expect_close(first, on(at::kCPU));
  expect(log.lines == notices, text("there are ", notices, " notices"));
  if (exact || notices == 0) expect(first.gradients.equal(second.gradients), "the gradients repeat their bits");
}

Result pass_of_the_network(c10::Device device) {
  at::manual_seed(1);
  const DeepSpeech2Network network{
      {.mels = 24, .conv_layers = 2, .conv_channels = 4, .rnn_layers = 2, .hidden = 32, .classes = kClasses}, device};
  const Lengths frames{31, 60, 17};
  const Lengths lengths{5, 12, 1};
  const at::Tensor features = at::empty({3, 60, 24}).normal_();
  for (std::int64_t sample = 0; sample < 3; ++sample) features[sample].slice(0, frames[sample]).zero_();
  SilentLog log;
  const DeepSpeech2Network::Scores scores = network.forward(features.to(device), frames);
  const at::Tensor losses = CtcLoss{log}(scores.padded, {letters_for(lengths), lengths, scores.frames});
  losses.sum().backward();
  std::vector<at::Tensor> gradients;
  for (const Parameter& parameter : network.tensors().parameters)
    gradients.push_back(parameter.tensor.grad().flatten());
  return {losses.detach().cpu(), at::cat(gradients).cpu()};
}

int run_all() {
  if (visible_gpus().empty()) return run("speech", [] { throw Skip{"there is no GPU"}; });
  at::globalContext().setAllowTF32CuDNN(false);
  int failures = 0;
  const auto check = [&](const char* name, const std::function<void()>& body) {
    failures += run(name, body) == kExitFailed ? 1 : 0;
  };
  check("the network", [] { expect_close(pass_of_the_network(at::kCUDA), pass_of_the_network(at::kCPU)); });
  check("CTC of unequal inputs", [] { check_ctc({50, 7, 33, 1, 9}, {20, 3, 1, 1, 0}, false, 0); });
  check("CTC at cuDNN's limit", [] { check_ctc({600, 40}, {255, 10}, true, 0); });
  check("CTC past it", [] { check_ctc({600, 40}, {256, 10}, false, 1); });
  check("CTC past it, with --exact", [] { check_ctc({600, 40}, {256, 10}, true, 1); });
  return failures == 0 ? kExitFinished : kExitFailed;
}

}  // namespace
}  // namespace lockstep::harness

int main() { return lockstep::harness::run_all(); }
