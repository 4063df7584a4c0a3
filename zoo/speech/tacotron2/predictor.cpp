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
#include "zoo/speech/tacotron2/task.h"
#include "zoo/zoo.h"

namespace lockstep::tacotron2 {
namespace {

// Inverts the mel filters, giving [bins, frames]. This is non-negative least squares, by multiplicative updates.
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

class Synthesizer final : public Predictor {
 public:
  Synthesizer(const SavedRun& run, const PredictOptions& options, c10::Device device)
      : alphabet_(joined(run.texts("alphabet"), "")),
        log_mel_(mel_shape_of(run.settings())),
        network_(shape_of(run.settings(), alphabet_), device),
        max_seconds_(options.get<double>("max-seconds")),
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
    if (count > kMaxLetters) {
      throw InputError{text("the text has ", counted(count, "letter"), ", and the limit is ", kMaxLetters,
                            ". Give a sentence at a time")};
    }
    const std::string lacking = alphabet_.lacking(said);
    const std::vector<std::uint8_t> bytes{lacking.begin(), lacking.end()};
    return {.tensors = {at::tensor(at::IntArrayRef{letters})},
            .on_host = {at::tensor(at::ArrayRef<std::uint8_t>{bytes})}};
  }

  std::vector<Prediction> predict(std::span<const Batch> inputs) override {
    std::vector<Prediction> predictions;
    for (const Batch& input : inputs) predictions.push_back(synthesize(input));
    return predictions;
  }

 private:
  [[nodiscard]] Prediction synthesize(const Batch& input) const {
    const MelShape& mel = log_mel_.shape();
    const double steps = max_seconds_ * mel.rate / static_cast<double>(mel.stft.hop * network_.shape().reduction);
    at::manual_seed(seed_);  // Reseed for each text, so that no result depends on the texts before it.
    const Decoded decoded = network_.generate(input.tensors[0], std::lround(std::ceil(steps)), /*prenet_dropout=*/true);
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
          text("the model had not stopped after --max-seconds ", max_seconds_, ". Raise that, or train for longer"));
    }
    return prediction;
  }

  Alphabet alphabet_;
  LogMel log_mel_;
  Network network_;
  double max_seconds_;
  std::int64_t iterations_;
  std::int64_t seed_;
};

}  // namespace

// The fast Griffin-Lim algorithm, with momentum (Perraudin, Balazs and Søndergaard, 2013).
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
    // Pad with zeros, because a short sound has too few samples to reflect.
    at::Tensor rebuilt = at::stft(sound_of(spectrum), shape.fft, shape.hop, shape.window, window, /*center=*/true,
                                  "constant", /*normalized=*/false, /*onesided=*/true, /*return_complex=*/true);
    spectrum = rebuilt.sub(before, kMomentum / (1 + kMomentum)).sgn_().mul_(magnitudes);
    before = std::move(rebuilt);
  }
  return sound_of(spectrum).contiguous();
}

}  // namespace lockstep::tacotron2

void lockstep::add_tacotron2(BuiltInModels& models) {
  const PredictInfo predict_info{
      .help = "An input is a sentence, and gives a WAV file",
      .output_extension = ".wav",
      .options = {{"max-seconds", "Cut the sound off here if the model has not stopped", 20.0, 0.01, 600},
                  {"iterations", "Rounds of Griffin-Lim", std::int64_t{48}, 0, 10000},
                  {"seed", "Seeds the pre-net's dropout and the first phases", std::int64_t{0}, 0, 0x1p63}}};
  models.push_back({{tacotron2::info(), tacotron2::make_task}, predict_info, predictor_of<tacotron2::Synthesizer>});
}
