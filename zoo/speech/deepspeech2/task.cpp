#include "zoo/speech/deepspeech2/task.h"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/text.h"
#include "zoo/speech/deepspeech2/ctc_decoding.h"
#include "zoo/speech/deepspeech2/ctc_loss.h"
#include "zoo/speech/deepspeech2/speech_features.h"

namespace lockstep {
namespace {

// A batch's `tensors` hold the padded features. These are the positions in its `on_host`.
enum HostPart : std::uint8_t { kFrames, kLetters, kLetterCounts, kIndices };

at::IntArrayRef numbers_in(const at::Tensor& longs) {
  return {longs.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(longs.numel())};
}

class DeepSpeech2Dataset final : public Dataset {
 public:
  DeepSpeech2Dataset(std::vector<Clip> clips, const Alphabet& alphabet, const Settings& settings, SpecAugment augment)
      : clips_(std::move(clips)),
        alphabet_(alphabet),
        features_(settings),
        augment_(augment),
        fingerprint_(fingerprint_of_clips(clips_)) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(clips_); }
  [[nodiscard]] double cost(std::int64_t index) const override { return static_cast<double>(frames_of(index)); }
  [[nodiscard]] std::string describe(std::int64_t index) const override { return clips_[index].describe(); }
  [[nodiscard]] std::uint64_t fingerprint() const override { return fingerprint_; }
  [[nodiscard]] const std::string& transcript(std::int64_t index) const { return clips_[index].transcript; }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<std::int64_t> frames;
    std::vector<std::int32_t> letters;
    std::vector<std::int64_t> letter_counts;
    std::vector<std::int64_t> indices;
    for (const Sample& sample : samples) {
      const std::vector<std::int32_t> own = alphabet_.encode(transcript(sample.index));
      frames.push_back(frames_of(sample.index));
      letters.insert(letters.end(), own.begin(), own.end());
      letter_counts.push_back(std::ssize(own));
      indices.push_back(sample.index);
    }
    const at::Tensor padded = at::zeros({std::ssize(samples), std::ranges::max(frames), features_.mels()});
    for (std::int64_t at = 0; at < std::ssize(samples); ++at) {
      std::ranges::copy(features_of(samples[at]), padded.data_ptr<float>() + (at * padded.stride(0)));
    }
    return {.tensors = {padded},
            .on_host = {at::tensor(at::IntArrayRef{frames}), at::tensor(at::ArrayRef<std::int32_t>{letters}),
                        at::tensor(at::IntArrayRef{letter_counts}), at::tensor(at::IntArrayRef{indices})}};
  }

 private:
  [[nodiscard]] std::int64_t frames_of(std::int64_t index) const { return features_.frames_of(clips_[index].span); }

  [[nodiscard]] std::vector<float> features_of(const Sample& sample) const {
    const Clip& clip = clips_[sample.index];
    try {
      std::vector<float> features = features_.of(clip.path, clip.span);
      augment_.apply(features, features_.mels(), sample.seed);
      return features;
    } catch (const BadAudio& bad) {
      throw BadSample{sample.index, bad.why()};
    }
  }

  std::vector<Clip> clips_;
  const Alphabet& alphabet_;
  SpeechFeatures features_;
  SpecAugment augment_;
  std::uint64_t fingerprint_;
};

class DeepSpeech2 final : public Task, public SampleLoss, public AssetSource {
 public:
  DeepSpeech2(ClipSets sets, const Settings& settings, c10::Device device, Log& log)
      : alphabet_(alphabet_of(sets.train)),
        train_(std::move(sets.train), alphabet_, settings, SpecAugment::of(settings)),
        eval_(std::move(sets.eval), alphabet_, settings, SpecAugment{}),
        skipped_(sets.skipped),
        beam_(settings.option<std::int64_t>("beam")),
        network_(deepspeech2_sizes(settings, alphabet_), device),
        ctc_(log) {
    log.info(text("The alphabet has ", counted(alphabet_.size() - 1, "letter"), ": ", in_quotes(alphabet_.letters())));
    Alphabet foreign;
    for (std::int64_t index = 0; index < eval_.size(); ++index) foreign.add(alphabet_.lacking(eval_.transcript(index)));
    if (foreign.size() > 1) {
      log.warn(text("the evaluation set has letters that no training transcript has: ", in_quotes(foreign.letters()),
                    ". They count as errors, and are left out of the loss."));
    }
  }

  ModelTensors tensors() override { return network_.tensors(); }
  void set_training(bool training) override { network_.set_training(training); }
  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_.size() > 0 ? &eval_ : nullptr; }
  [[nodiscard]] std::int64_t skipped_samples() const override { return skipped_; }

  [[nodiscard]] Assets assets() const override {
    return {.texts = {{kAlphabetAsset, alphabet_.each_letter()}},
            .rows_named_by = {{"output.weight", kAlphabetAsset}, {"output.bias", kAlphabetAsset}}};
  }

  Loss loss(const Batch& batch) override { return loss_of(scores_of(batch), batch); }

  Tallies evaluate(const Batch& batch) override {
    const DeepSpeech2Network::Scores scores = scores_of(batch);
    const Loss loss = loss_of(scores, batch);
    Tallies tallies{{"loss", {loss.sum.item<double>(), loss.weight}}};
    const auto count = [&](const char* name, EditDistance errors) {
      tallies[name].sum += static_cast<double>(errors.edits);
      tallies[name].weight += static_cast<double>(errors.length);
    };
    const std::vector<std::string> transcripts = transcripts_of(scores, alphabet_, beam_);
    for (std::size_t at = 0; at < transcripts.size(); ++at) {
      const std::u32string reference = code_points(eval_.transcript(numbers_in(batch.on_host[kIndices])[at]));
      const std::u32string hypothesis = code_points(transcripts[at]);
      count("wer", word_errors(reference, hypothesis));
      count("cer", letter_errors(reference, hypothesis));
    }
    return tallies;
  }

 private:
  [[nodiscard]] DeepSpeech2Network::Scores scores_of(const Batch& batch) const {
    return network_.forward(batch.tensors[0], numbers_in(batch.on_host[kFrames]));
  }

  // The loss is a mean over letters. A transcript with no letter of the alphabet counts as one letter.
  Loss loss_of(const DeepSpeech2Network::Scores& scores, const Batch& batch) {
    const at::IntArrayRef counts = numbers_in(batch.on_host[kLetterCounts]);
    return {ctc_(scores.padded, {batch.on_host[kLetters], counts, scores.frames}).sum(),
            static_cast<double>(batch.on_host[kLetters].numel() + std::ranges::count(counts, 0))};
  }

  Alphabet alphabet_;
  DeepSpeech2Dataset train_;
  DeepSpeech2Dataset eval_;
  std::int64_t skipped_;
  std::int64_t beam_;
  DeepSpeech2Network network_;
  CtcLoss ctc_;
};

ClipRules clip_rules(const Settings& settings) {
  return {.text = {settings.option<bool>("keep-case"), settings.option<bool>("keep-punctuation")},
          .fault_of = [features = SpeechFeatures{settings}](const Clip& clip) {
            const std::int64_t needed = frames_needed(code_points(clip.transcript));
            const std::int64_t given = DeepSpeech2Network::scored_frames(features.frames_of(clip.span));
            if (needed <= given) return std::string{};
            return text("its transcript needs ", needed, " frames, and its ", decimal(clip.span.seconds(), 2),
                        " s give ", given);
          }};
}

}  // namespace

ModelInfo deepspeech2_info() {
  ModelInfo info{
      .name = "deepspeech2",
      .summary = "speech recognition with CTC, from sound files and their transcripts",
      .defaults = {.epochs = 30,
                   .batch = 64,
                   .optimizer = Optimizer::kAdamW,
                   .lr = 0.0005,
                   .weight_decay = 0.01,
                   .clip_norm = 5,
                   .warmup = 0.05},
      .options = {{"conv-layers", "Convolutions over time and frequency", std::int64_t{2}, 1, 3},
                  {"conv-channels", "Filters of each; a third has three times as many", std::int64_t{32}, 1, 1024},
                  {"rnn-layers", "Bidirectional GRU layers", std::int64_t{5}, 1, 32},
                  {"hidden", "Units of a GRU in each direction", std::int64_t{800}, 1, 8192},
                  {"dropout", "Before each GRU layer and the output", 0.1, 0, 0.9},
                  {"beam", "The beam's width in evaluation; 1 is greedy decoding", std::int64_t{1}, 1, 1024},
                  {"keep-case", "Tell capital letters from small ones", false},
                  {"keep-punctuation", "Learn punctuation too", false}}};
  for (const auto& more : {SpeechFeatures::options(), SpecAugment::options(), manifest_options()}) {
    info.options.insert(info.options.end(), more.begin(), more.end());
  }
  return info;
}

DeepSpeech2Sizes deepspeech2_sizes(const Settings& settings, const Alphabet& alphabet) {
  const auto size = [&](const char* name) { return settings.option<std::int64_t>(name); };
  return {.mels = size("mels"),
          .conv_layers = size("conv-layers"),
          .conv_channels = size("conv-channels"),
          .rnn_layers = size("rnn-layers"),
          .hidden = size("hidden"),
          .classes = alphabet.size(),
          .dropout = settings.option<double>("dropout")};
}

std::vector<std::string> transcripts_of(const DeepSpeech2Network::Scores& scores, const Alphabet& alphabet,
                                        std::int64_t beam) {
  const at::Tensor by_sample = scores.padded.log_softmax(2, at::kFloat).transpose(0, 1).contiguous().cpu();
  const auto classes = static_cast<std::size_t>(alphabet.size());
  std::vector<std::string> transcripts;
  for (std::int64_t at = 0; at < by_sample.size(0); ++at) {
    const std::span own{by_sample[at].const_data_ptr<float>(), scores.frames[at] * classes};
    transcripts.push_back(
        normalised(alphabet.decode(decode_ctc(own, classes, beam)), {.keep_case = true, .keep_punctuation = true}));
  }
  return transcripts;
}

std::unique_ptr<Task> make_deepspeech2(const Settings& settings, c10::Device device, Log& log) {
  return std::make_unique<DeepSpeech2>(read_clip_sets(settings, clip_rules(settings), log), settings, device, log);
}

}  // namespace lockstep
