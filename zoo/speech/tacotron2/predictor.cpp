#include "zoo/speech/tacotron2/predictor.h"

#include <ATen/Context.h>
#include <ATen/ops/hann_window.h>
#include <ATen/ops/istft.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/stft.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <numbers>

#include "base/text.h"
#include "zoo/speech/readers/audio.h"
#include "zoo/speech/tacotron2/network.h"

namespace lockstep::tacotron2 {
namespace {

// [bins, frames] that the filters turn into `mels`: least squares by multiplicative updates, which stay positive.
at::Tensor magnitudes_of(const at::Tensor& mels, const LogMel& log_mel) {
  constexpr int kUpdates = 32;
  const at::Tensor filters =
      at::tensor(at::ArrayRef<float>{log_mel.filters()}).view({log_mel.shape().mels, -1}).to(mels.device());
  const at::Tensor wanted = filters.t().mm(mels.t());
  at::Tensor magnitudes = wanted.clone();
  for (int update = 0; update < kUpdates; ++update) {
    magnitudes.mul_(wanted.div(filters.t().mm(filters.mm(magnitudes)).clamp_min_(1e-30)));
  }
  return magnitudes;
}

class Speaker final : public Predictor {
 public:
  Speaker(const SavedRun& run, const PredictOptions& options, c10::Device device)
      : alphabet_(joined(run.texts("alphabet"), "")),
        log_mel_(mel_shape_of(run.settings())),
        network_(shape_of(run.settings(), alphabet_), device),
        most_seconds_(options.get<double>("max-seconds")),
        iterations_(options.get<std::int64_t>("iterations")),
        seed_(options.get<std::int64_t>("seed")) {
    run.load_weights(network_.tensors());
  }

  [[nodiscard]] Batch read(const std::string& input) const override {
    const std::string said = normalised(input, kTextRules);
    const std::vector<std::int64_t> letters = letters_of(said, alphabet_);
    const std::int64_t count = std::ssize(letters) - 1;
    if (said.empty()) throw InputError{"there is nothing to say"};
    if (count == std::ranges::count(said, ' ') || count == 0) {
      throw InputError{text("the model knows none of these letters. It knows ", in_quotes(alphabet_.letters()))};
    }
    if (count > kMostLetters) {
      throw InputError{text("the text has ", counted(count, "letter"), ", and the limit is ", kMostLetters,
                            ". Give a sentence at a time")};
    }
    const std::string lacking = alphabet_.lacking(said);
    const std::vector<std::uint8_t> bytes{lacking.begin(), lacking.end()};
    return {.tensors = {at::tensor(at::IntArrayRef{letters})},
            .on_host = {at::tensor(at::ArrayRef<std::uint8_t>{bytes})}};
  }

  std::vector<Prediction> predict(std::span<const Batch> inputs) override {
    std::vector<Prediction> predictions;
    for (const Batch& input : inputs) predictions.push_back(say(input));
    return predictions;
  }

 private:
  [[nodiscard]] Prediction say(const Batch& input) const {
    const MelShape& mel = log_mel_.shape();
    const double steps = most_seconds_ * mel.rate / static_cast<double>(mel.stft.hop * network_.shape().reduction);
    at::manual_seed(seed_);  // For each text, so that none depends on those before it.
    const Decoded decoded = network_.speak(input.tensors[0], std::lround(std::ceil(steps)), /*varied=*/true);
    const at::Tensor sound = griffin_lim(network_.as_log_mels(decoded.refined[0]), log_mel_, iterations_).cpu();
    const auto peak = sound.abs().max().item<float>();
    if (!std::isfinite(peak)) throw std::runtime_error{"the model's spectrogram is not finite"};
    if (peak > 1) sound.div_(peak);

    Prediction prediction{
        .file_contents = encode_wav({sound.const_data_ptr<float>(), static_cast<std::size_t>(sound.numel())}, mel.rate),
        .figures = {{"seconds", static_cast<double>(sound.numel()) / mel.rate}}};
    if (const at::Tensor& lacking = input.on_host[0]; lacking.numel() > 0) {
      const auto* const bytes = lacking.const_data_ptr<std::uint8_t>();
      prediction.warnings.push_back(text("these letters were not in the training data, and are left out: ",
                                         in_quotes(std::string{bytes, bytes + lacking.numel()})));
    }
    if (decoded.stops[0][-1].item<float>() <= 0) {
      prediction.warnings.push_back(
          text("the model had not stopped after --max-seconds ", most_seconds_, ". Raise that, or train for longer"));
    }
    return prediction;
  }

  Alphabet alphabet_;
  LogMel log_mel_;
  Network network_;
  double most_seconds_;
  std::int64_t iterations_;
  std::int64_t seed_;
};

}  // namespace

// With the momentum of Perraudin, Balazs and Søndergaard (2013).
at::Tensor griffin_lim(const at::Tensor& log_mels, const LogMel& log_mel, std::int64_t iterations) {
  constexpr double kMomentum = 0.99;
  const StftShape& shape = log_mel.shape().stft;
  const at::Tensor magnitudes = magnitudes_of(log_mels.exp(), log_mel);
  const at::Tensor window = at::hann_window(shape.window, log_mels.options());
  const std::int64_t samples = ((log_mels.size(0) - 1) * shape.hop) + (shape.hop / 2);
  const auto sound_of = [&](const at::Tensor& spectrum) {
    return at::istft(spectrum, shape.fft, shape.hop, shape.window, window, /*center=*/true, /*normalized=*/false,
                     /*onesided=*/true, samples);
  };

  at::Tensor spectrum =
      at::polar(magnitudes, magnitudes.new_empty(magnitudes.sizes()).uniform_(0, 2 * std::numbers::pi));
  at::Tensor before = spectrum.new_zeros({});
  for (std::int64_t iteration = 0; iteration < iterations; ++iteration) {
    // Padded with zeros, since a short sound has too little to reflect.
    at::Tensor heard = at::stft(sound_of(spectrum), shape.fft, shape.hop, shape.window, window, /*center=*/true,
                                "constant", /*normalized=*/false, /*onesided=*/true, /*return_complex=*/true);
    spectrum = heard.sub(before, kMomentum / (1 + kMomentum)).sgn_().mul_(magnitudes);
    before = std::move(heard);
  }
  return sound_of(spectrum).contiguous();
}

PredictInfo predict_info() {
  return {.help = "An input is a sentence, and gives a WAV file",
          .output_extension = ".wav",
          .options = {{"max-seconds", "Cut the sound off here if the model has not stopped", 20.0, 0.01, 600},
                      {"iterations", "Rounds of Griffin-Lim", std::int64_t{48}, 0, 10000},
                      {"seed", "Seeds the pre-net's dropout and the first phases", std::int64_t{0}, 0, 0x1p63}}};
}

std::unique_ptr<Predictor> make_predictor(const SavedRun& run, const PredictOptions& options, c10::Device device) {
  return std::make_unique<Speaker>(run, options, device);
}

}  // namespace lockstep::tacotron2
