#include "zoo/speech/tacotron2/options.h"

#include <algorithm>

#include "base/text.h"
#include "zoo/speech/readers/clips.h"

namespace lockstep::tacotron2 {

ModelInfo info() {
  using Count = std::int64_t;
  ModelInfo info{
      .name = "tacotron2",
      .summary = "text to speech, from clips and their transcripts",
      .defaults = {.eval_share = 0.02,
                   .epochs = 200,
                   .batch = 32,
                   .optimizer = Optimizer::kAdamW,
                   .lr = 0.001,
                   .epsilon = 1e-6,
                   .weight_decay = 0.01,
                   .clip_norm = 1,
                   .warmup = 0.01},
      .options = {{"encoder", "Width of a letter's embedding and of the encoder; even", Count{512}, 2, 8192},
                  {"encoder-layers", "Convolutions in the encoder", Count{3}, 0, 64},
                  {"attention", "Width of the attention's keys and queries", Count{128}, 1, 8192},
                  {"location-filters", "Filters over the attention's earlier weights", Count{32}, 1, 8192},
                  {"location-kernel", "Letters that each of those spans; odd", Count{31}, 1, 255},
                  {"prenet", "Width of the pre-net's two layers", Count{256}, 1, 8192},
                  {"decoder", "Width of the decoder's two LSTMs", Count{1024}, 1, 8192},
                  {"reduction", "Frames from one step of the decoder", Count{1}, 1, 32},
                  {"postnet", "Width of the post-net", Count{512}, 1, 8192},
                  {"postnet-layers", "Convolutions in the post-net", Count{5}, 1, 64},
                  {"dropout", "Dropout between convolutions", 0.5, 0, 0.95},
                  {"guided-attention", "Weight of the loss on attention far from the diagonal", 1.0, 0, 1000},
                  {"sample-rate", "Samples a second; clips are resampled to it", Count{22050}, 4000, 192000},
                  {"mels", "Bands of the spectrogram", Count{80}, 1, 512},
                  {"fft", "Samples in a frame's window; even", Count{1024}, 32, 16384},
                  {"hop", "Samples from one frame to the next; at most half of fft", Count{256}, 16, 8192},
                  {"highest-hz", "Top of the highest band, if half the sample rate is not lower", 8000.0, 500, 96000}}};
  for (ModelOption& option : manifest_options()) info.options.push_back(std::move(option));
  return info;
}

Shape shape_of(const Settings& settings, const Alphabet& alphabet) {
  const auto count = [&](const char* name) { return settings.option<std::int64_t>(name); };
  const Shape shape{.alphabet = alphabet.size(),
                    .mels = count("mels"),
                    .reduction = count("reduction"),
                    .encoder = count("encoder"),
                    .encoder_layers = count("encoder-layers"),
                    .attention = count("attention"),
                    .location_filters = count("location-filters"),
                    .location_kernel = count("location-kernel"),
                    .prenet = count("prenet"),
                    .decoder = count("decoder"),
                    .postnet = count("postnet"),
                    .postnet_layers = count("postnet-layers"),
                    .dropout = settings.option<double>("dropout")};
  if (shape.encoder % 2 != 0) {
    throw InputError{text("--encoder is ", shape.encoder, ". Give an even number: half of it reads in each direction")};
  }
  if (shape.location_kernel % 2 == 0) {
    throw InputError{text("--location-kernel is ", shape.location_kernel, ". Give an odd number, which has a middle")};
  }
  return shape;
}

MelShape mel_shape_of(const Settings& settings) {
  const auto count = [&](const char* name) { return static_cast<int>(settings.option<std::int64_t>(name)); };
  const int fft = count("fft");
  const int hop = count("hop");
  if (fft % 2 != 0 || hop > fft / 2) {
    throw InputError{
        text("--fft is ", fft, " and --hop is ", hop,
             ". Give an even --fft of at least twice --hop, so that frames can be turned back into sound")};
  }
  return {.rate = count("sample-rate"),
          .stft = {.fft = fft, .window = fft, .hop = hop},
          .mels = count("mels"),
          .highest_hz = std::min(settings.option<double>("highest-hz"), count("sample-rate") / 2.0),
          .power = false};
}

std::vector<std::int64_t> letters_of(std::string_view text, const Alphabet& alphabet) {
  const std::vector<std::int32_t> numbers = alphabet.encode(text);
  std::vector<std::int64_t> letters{numbers.begin(), numbers.end()};
  letters.push_back(0);
  return letters;
}

}  // namespace lockstep::tacotron2
