#include "zoo/speech/tacotron2/task.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "base/text.h"
#include "zoo/speech/readers/clips.h"
#include "zoo/speech/tacotron2/network.h"

namespace lockstep::tacotron2 {
namespace {

constexpr double kGuideWidth = 0.2;    // As a share of the text.
constexpr double kLastStepWeight = 5;  // A clip has one step that stops, and hundreds that do not.

// A batch holds letters [samples, letters] and log-mels [samples, frames, mels], both padded with zeros, and on the
// host the true lengths of each. The frames are padded to whole steps.
class Tacotron2Dataset final : public Dataset {
 public:
  Tacotron2Dataset(std::vector<Clip> clips, const Alphabet& alphabet, const MelShape& mel, std::int64_t reduction)
      : clips_(std::move(clips)), alphabet_(alphabet), log_mel_(mel), reduction_(reduction) {}

  [[nodiscard]] std::int64_t size() const override { return std::ssize(clips_); }
  [[nodiscard]] std::string describe(std::int64_t index) const override { return clips_[index].describe(); }
  [[nodiscard]] std::uint64_t fingerprint() const override { return fingerprint_of_clips(clips_); }

  [[nodiscard]] double cost(std::int64_t index) const override {
    const MelShape& mel = log_mel_.shape();
    return static_cast<double>(mel.stft.frames_of(clips_[index].span.samples_at(mel.rate)));
  }

  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<at::Tensor> texts;
    std::vector<at::Tensor> sounds;
    for (const Sample& sample : samples) {
      texts.push_back(at::tensor(at::IntArrayRef{letters_of(clips_[sample.index].transcript, alphabet_)}));
      sounds.push_back(log_mels(sample.index));
    }
    const auto [letters, letter_counts] = padded(texts, 1);
    const auto [frames, frame_counts] = padded(sounds, reduction_);
    return {.tensors = {letters, frames}, .on_host = {letter_counts, frame_counts}};
  }

  // Concatenates the spectrograms of some evenly spaced clips. Undefined if they are all bad, which training reports.
  [[nodiscard]] at::Tensor some_log_mels() const {
    constexpr std::int64_t kEnoughClips = 64;
    std::vector<at::Tensor> sounds;
    for (std::int64_t index = 0; index < size(); index += 1 + (size() / kEnoughClips)) {
      try {
        sounds.push_back(log_mels(index));
      } catch (const BadSample&) {
        continue;
      }
    }
    return sounds.empty() ? at::Tensor{} : at::cat(sounds);
  }

 private:
  [[nodiscard]] at::Tensor log_mels(std::int64_t index) const {
    const MelShape& mel = log_mel_.shape();
    try {
      return at::tensor(at::ArrayRef<float>{log_mel_.of(clips_[index].read(mel.rate))}).view({-1, mel.mels});
    } catch (const BadAudio& bad) {
      throw BadSample{index, bad.why()};
    }
  }

  static std::pair<at::Tensor, at::Tensor> padded(const std::vector<at::Tensor>& rows, std::int64_t multiple) {
    std::vector<std::int64_t> lengths(rows.size());
    std::ranges::transform(rows, lengths.begin(), [](const at::Tensor& row) { return row.size(0); });
    std::vector<std::int64_t> shape = rows.front().sizes().vec();
    shape.front() = (std::ranges::max(lengths) + multiple - 1) / multiple * multiple;
    shape.insert(shape.begin(), std::ssize(rows));
    const at::Tensor all = rows.front().new_zeros(shape);
    for (std::int64_t at = 0; at < std::ssize(rows); ++at) all[at].narrow(0, 0, lengths[at]).copy_(rows[at]);
    return {all, at::tensor(at::IntArrayRef{lengths})};
  }

  std::vector<Clip> clips_;
  const Alphabet& alphabet_;
  LogMel log_mel_;
  std::int64_t reduction_;
};

// One forward pass over a batch, and the terms of its loss. Each term is a sum over the frames that are not padding.
class ForwardPass {
 public:
  ForwardPass(const Network& network, const Batch& batch)
      : frames(batch.on_host[1].sum().item<double>()),
        target(network.standardised(batch.tensors[1])),
        text_(ragged(batch, 0)),
        sound_(ragged(batch, 1)) {
    decoded = network.teacher_forced(batch.tensors[0], text_, target, sound_);
    frames_by_step_ = sound_.mask().view({target.size(0), -1, network.shape().reduction}).sum(2, false, at::kFloat);
    steps_ = frames_by_step_.gt(0).sum(1, /*keepdim=*/true);
  }

  [[nodiscard]] at::Tensor squared_error(const at::Tensor& made) const {
    return at::mse_loss(made, target, at::Reduction::None).mean(2).mul(sound_.mask()).sum();
  }

  [[nodiscard]] at::Tensor stop_error() const {
    const at::Tensor last = at::arange(1, decoded.stops.size(1) + 1, steps_.options()).eq(steps_).to(at::kFloat);
    // Weigh whole steps rather than frames, or a last step with few real frames would count for less.
    const at::Tensor weights = frames_by_step_.gt(0).mul(last.mul(kLastStepWeight - 1).add_(1));
    return at::binary_cross_entropy_with_logits(decoded.stops, last, weights, {}, at::Reduction::Sum)
        .mul(target.size(1) / decoded.stops.size(1));
  }

  // Guided attention (Tachibana et al., 2018): an attention weight costs more the further it lies from the diagonal.
  [[nodiscard]] at::Tensor off_diagonal() const {
    const auto shares = [&](std::int64_t count, const at::Tensor& lengths) {
      return at::arange(count, target.options()).add_(0.5).div(lengths);
    };
    const at::Tensor& alignment = decoded.alignment;
    const at::Tensor distance =
        shares(alignment.size(1), steps_).unsqueeze(2).sub(shares(alignment.size(2), text_.lengths()).unsqueeze(1));
    const at::Tensor cost = distance.square_().div_(-2 * kGuideWidth * kGuideWidth).exp_().neg_().add_(1);
    return over_frames(alignment.mul(cost).sum(2));
  }

  [[nodiscard]] at::Tensor focus() const { return over_frames(decoded.alignment.amax(2)); }

  double frames;
  at::Tensor target;
  Decoded decoded;

 private:
  static Ragged ragged(const Batch& batch, std::size_t which) {
    const at::Tensor& lengths = batch.on_host[which];
    return {{lengths.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(lengths.numel())},
            batch.tensors[which].size(1),
            batch.tensors[which].device()};
  }

  [[nodiscard]] at::Tensor over_frames(const at::Tensor& by_step) const { return by_step.mul(frames_by_step_).sum(); }

  Ragged text_;
  Ragged sound_;
  at::Tensor frames_by_step_;
  at::Tensor steps_;
};

class Tacotron2 final : public Task, public SampleLoss, public AssetSource, public PictureSource {
 public:
  Tacotron2(ClipSets sets, const Settings& settings, c10::Device device)
      : alphabet_(alphabet_of(sets.train)),
        network_(shape_of(settings, alphabet_), device),
        guidance_(settings.option<double>("guided-attention")),
        train_(std::move(sets.train), alphabet_, mel_shape_of(settings), network_.shape().reduction),
        eval_(std::move(sets.eval), alphabet_, mel_shape_of(settings), network_.shape().reduction),
        skipped_(sets.skipped) {
    if (const at::Tensor log_mels = train_.some_log_mels(); log_mels.defined()) network_.standardise_like(log_mels);
  }

  ModelTensors tensors() override { return network_.tensors(); }
  void set_training(bool training) override { network_.set_training(training); }
  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_.size() > 0 ? &eval_ : nullptr; }
  [[nodiscard]] std::int64_t skipped_samples() const override { return skipped_; }
  [[nodiscard]] Assets assets() const override {
    return {.texts = {{"alphabet", alphabet_.each_letter()}}, .rows_named_by = {{"embedding.weight", "alphabet"}}};
  }

  Loss loss(const Batch& batch) override {
    const ForwardPass pass{network_, batch};
    return {total(pass), pass.frames};
  }

  Tallies evaluate(const Batch& batch) override {
    const ForwardPass pass{network_, batch};
    const auto tally = [&](const at::Tensor& sum) { return Tally{sum.item<double>(), pass.frames}; };
    return {{"loss", tally(total(pass))},
            {"mel_error", tally(pass.squared_error(pass.decoded.refined))},
            {"off_diagonal", tally(pass.off_diagonal())},
            {"focus", tally(pass.focus())}};
  }

  std::vector<Picture> pictures(const Batch& batch) override {
    const ForwardPass pass{network_, batch};
    const auto frames = static_cast<std::int64_t>(pass.frames);
    const at::Tensor both = network_.as_log_mels(at::cat({pass.target, pass.decoded.refined})).narrow(1, 0, frames);
    return {{"alignment", pass.decoded.alignment[0].t()}, {"spectrogram", both.transpose(1, 2).flatten(0, 1)}};
  }

 private:
  [[nodiscard]] at::Tensor total(const ForwardPass& pass) const {
    const at::Tensor sum =
        pass.squared_error(pass.decoded.coarse).add(pass.squared_error(pass.decoded.refined)).add(pass.stop_error());
    return guidance_ > 0 ? sum.add(pass.off_diagonal(), guidance_) : sum;
  }

  Alphabet alphabet_;
  Network network_;
  double guidance_;
  Tacotron2Dataset train_;
  Tacotron2Dataset eval_;
  std::int64_t skipped_;
};

std::string fault_of(const Clip& clip) {
  const std::int64_t letters = std::ssize(code_points(clip.transcript));
  if (letters <= kMaxLetters) return "";
  return text("the transcript has ", counted(letters, "letter"), ", and the limit is ", kMaxLetters);
}

}  // namespace

std::unique_ptr<Task> make_task(const Settings& settings, c10::Device device, Log& log) {
  // Check the options first, because indexing the clips may take long.
  shape_of(settings, Alphabet{});
  mel_shape_of(settings);
  return std::make_unique<Tacotron2>(read_clip_sets(settings, {kTextRules, fault_of}, log), settings, device);
}

}  // namespace lockstep::tacotron2
