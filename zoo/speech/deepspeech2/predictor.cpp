// Transcribes sound files with a trained Deep Speech 2.
#include <ATen/ops/pad_sequence.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

#include "base/text.h"
#include "zoo/speech/deepspeech2/speech_features.h"
#include "zoo/speech/deepspeech2/task.h"
#include "zoo/zoo.h"

namespace lockstep {
namespace {

class Transcriber final : public Predictor {
 public:
  Transcriber(const SavedRun& run, const PredictOptions& options, c10::Device device)
      : alphabet_(joined(run.texts(kAlphabetAsset), "")),
        features_(run.settings()),
        network_(deepspeech2_sizes(run.settings(), alphabet_), device),
        beam_(options.get<std::int64_t>("beam")),
        // A CPU gains too little from a batch to pay for padding clips that come in no order of length.
        max_batch_size_(device.is_cpu() ? 1 : 16) {
    run.load_weights(network_.tensors());
    network_.set_training(false);
  }

  [[nodiscard]] Batch read(const std::string& input) const override {
    try {
      const AudioSpan span = probe_audio(input);
      const std::vector<float> features = features_.of(input, span);
      return {.tensors = {at::tensor(at::ArrayRef<float>{features}).view({-1, features_.mels()})},
              .on_host = {at::scalar_tensor(span.seconds(), at::kDouble)}};
    } catch (const BadAudio& bad) {
      throw InputError{bad.why()};
    }
  }

  std::vector<Prediction> predict(std::span<const Batch> inputs) override {
    std::vector<at::Tensor> features;
    std::vector<std::int64_t> frames;
    for (const Batch& input : inputs) {
      features.push_back(input.tensors[0]);
      frames.push_back(input.tensors[0].size(0));
    }
    const at::Tensor padded = at::pad_sequence(features, /*batch_first=*/true);
    std::vector<Prediction> predictions;
    for (std::string& transcript : transcripts_of(network_.forward(padded, frames), alphabet_, beam_)) {
      const auto seconds = inputs[predictions.size()].on_host[0].item<double>();
      predictions.push_back({.text = std::move(transcript), .figures = {{"seconds", seconds}}});
    }
    return predictions;
  }

  [[nodiscard]] std::size_t max_batch_size() const override { return max_batch_size_; }

 private:
  Alphabet alphabet_;
  SpeechFeatures features_;
  DeepSpeech2Network network_;
  std::int64_t beam_;
  std::size_t max_batch_size_;
};

}  // namespace

void add_deepspeech2(BuiltInModels& models) {
  models.push_back(
      {.training = {deepspeech2_info(), make_deepspeech2},
       .predict_info = {.help = "Transcribes sound files, or folders of them",
                        .extensions = sound_extensions(),
                        .options = {{"beam", "The beam's width; 1 is greedy decoding", std::int64_t{16}, 1, 1024}}},
       .make_predictor = predictor_of<Transcriber>});
}

}  // namespace lockstep
