#include "zoo/speech/deepspeech2/speech_features.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/random.h"

namespace lockstep {
namespace {

MelShape mel_shape(const Settings& settings) {
  const auto rate = static_cast<int>(settings.option<std::int64_t>("sample-rate"));
  const auto samples_in = [&](const char* option) {
    return static_cast<int>(std::lround(settings.option<double>(option) * rate / 1000));
  };
  const int window = samples_in("window-ms");
  if (samples_in("hop-ms") > window) throw InputError{"--hop-ms is over --window-ms, so some sound would go unheard"};
  return {.rate = rate,
          .stft = {static_cast<int>(std::bit_ceil(static_cast<unsigned>(window))), window, samples_in("hop-ms")},
          .mels = static_cast<int>(settings.option<std::int64_t>("mels")),
          .floor = 1e-20F};
}

void standardise(std::vector<float>& features) {
  // Clamp to 80 dB below the peak, or digital silence would dominate the mean and the deviation.
  constexpr float kEightyDecibels = 8 * std::numbers::ln10_v<float>;
  constexpr double kMinDeviation = 1e-3;
  const float quietest = std::ranges::max(features) - kEightyDecibels;
  for (float& value : features) value = std::max(value, quietest);

  const auto count = static_cast<double>(features.size());
  const double mean = std::accumulate(features.begin(), features.end(), 0.0) / count;
  double squares = 0;
  for (const float value : features) squares += (value - mean) * (value - mean);
  const double scale = 1 / std::max(std::sqrt(squares / count), kMinDeviation);
  for (float& value : features) value = static_cast<float>((value - mean) * scale);
}

// Moves one frame by up to `most` frames, and stretches both sides of it to follow.
void warp_time(std::span<float> features, std::int64_t mels, std::int64_t max_shift, Random& random) {
  const std::int64_t last = (std::ssize(features) / mels) - 1;
  if (max_shift == 0 || last < 2 * (max_shift + 1)) return;
  const std::int64_t from = max_shift + 1 + random.below(last - (2 * max_shift) - 1);
  const std::int64_t to = from - max_shift + random.below((2 * max_shift) + 1);
  const auto ratio = [](std::int64_t above, std::int64_t below) {
    return static_cast<double>(above) / static_cast<double>(below);
  };
  const std::vector<float> source{features.begin(), features.end()};
  for (std::int64_t frame = 1; frame < last; ++frame) {
    const double place = frame <= to ? ratio(frame * from, to)
                                     : static_cast<double>(from) + ratio((frame - to) * (last - from), last - to);
    const auto before = static_cast<std::int64_t>(place);
    const auto share = static_cast<float>(place - static_cast<double>(before));
    for (std::int64_t at = 0; at < mels; ++at) {
      const float earlier = source[(before * mels) + at];
      features[(frame * mels) + at] = earlier + (share * (source[((before + 1) * mels) + at] - earlier));
    }
  }
}

struct Mask {
  std::int64_t first = 0;
  std::int64_t width = 0;
};

Mask draw_mask(std::int64_t size, double max_share, Random& random) {
  const std::int64_t width = random.below(static_cast<std::int64_t>(max_share * static_cast<double>(size)) + 1);
  return {random.below(size - width + 1), width};
}

}  // namespace

std::vector<ModelOption> SpeechFeatures::options() {
  return {{"sample-rate", "Clips are resampled to this many Hz", std::int64_t{16'000}, 4000, 96'000},
          {"mels", "Mel bands in a frame", std::int64_t{80}, 1, 512},
          {"window-ms", "The length of a frame", 20.0, 1, 200},
          {"hop-ms", "The time from one frame to the next", 10.0, 1, 200}};
}

SpeechFeatures::SpeechFeatures(const Settings& settings) : log_mel_(mel_shape(settings)) {}

std::int64_t SpeechFeatures::frames_of(const AudioSpan& span) const {
  return log_mel_.shape().stft.frames_of(span.samples_at(log_mel_.shape().rate));
}

std::vector<float> SpeechFeatures::of(const std::filesystem::path& path, const AudioSpan& span) const {
  std::vector<float> features = log_mel_.of(read_mono(path, span, log_mel_.shape().rate));
  standardise(features);
  return features;
}

std::vector<ModelOption> SpecAugment::options() {
  return {{"time-warp", "SpecAugment: move a point in time by up to this many frames", std::int64_t{5}, 0, 1000},
          {"frequency-masks", "SpecAugment: masks over mel bands", std::int64_t{2}, 0, 100},
          {"frequency-mask-share", "The widest of those, as a share of the bands", 0.2, 0, 1},
          {"time-masks", "SpecAugment: masks over frames", std::int64_t{2}, 0, 100},
          {"time-mask-share", "The widest of those, as a share of the clip", 0.05, 0, 1}};
}

SpecAugment SpecAugment::of(const Settings& settings) {
  return {.time_warp = settings.option<std::int64_t>("time-warp"),
          .frequency_masks = settings.option<std::int64_t>("frequency-masks"),
          .frequency_mask_share = settings.option<double>("frequency-mask-share"),
          .time_masks = settings.option<std::int64_t>("time-masks"),
          .time_mask_share = settings.option<double>("time-mask-share")};
}

void SpecAugment::apply(std::span<float> features, std::int64_t mels, std::uint64_t seed) const {
  const std::int64_t frames = std::ssize(features) / mels;
  Random random{seed};
  warp_time(features, mels, time_warp, random);
  for (std::int64_t turn = 0; turn < frequency_masks; ++turn) {
    const Mask mask = draw_mask(mels, frequency_mask_share, random);
    for (std::int64_t frame = 0; frame < frames; ++frame) {
      std::ranges::fill(features.subspan((frame * mels) + mask.first, mask.width), 0.0F);
    }
  }
  for (std::int64_t turn = 0; turn < time_masks; ++turn) {
    const Mask mask = draw_mask(frames, time_mask_share, random);
    std::ranges::fill(features.subspan(mask.first * mels, mask.width * mels), 0.0F);
  }
}

}  // namespace lockstep
