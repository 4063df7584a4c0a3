// The input features of speech recognition. They are row-major, with one row of mel bands for each frame.
#pragma once

#include "worker/settings/settings.h"
#include "zoo/speech/readers/audio.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep {

// Log-mel energies with a mean of 0 and a deviation of 1 over the clip, so that its loudness does not matter.
class SpeechFeatures {
 public:
  static std::vector<ModelOption> options();
  explicit SpeechFeatures(const Settings& settings);

  [[nodiscard]] std::int64_t mels() const { return log_mel_.shape().mels; }
  [[nodiscard]] std::int64_t frames_of(const AudioSpan& span) const;
  [[nodiscard]] std::vector<float> of(const std::filesystem::path& path, const AudioSpan& span) const;

 private:
  LogMel log_mel_;
};

// SpecAugment (Park et al., 2019). A mask sets features to zero, their mean. The default values change nothing.
struct SpecAugment {
  std::int64_t time_warp = 0;  // Frames.
  std::int64_t frequency_masks = 0;
  double frequency_mask_share = 0;  // The widest mask, as a share of the bands.
  std::int64_t time_masks = 0;
  double time_mask_share = 0;  // The widest mask, as a share of the clip.

  static std::vector<ModelOption> options();
  static SpecAugment of(const Settings& settings);

  void apply(std::span<float> features, std::int64_t mels, std::uint64_t seed) const;
};

}  // namespace lockstep
