// Sound files of any rate, depth and channel count: WAV, FLAC, MP3, and whatever else libsndfile reads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

inline constexpr int kLongestClipSeconds = 600;

// Says which file cannot be used, and why.
class BadAudio : public InputError {
 public:
  BadAudio(const std::filesystem::path& path, std::string why);

  [[nodiscard]] const std::string& why() const { return why_; }  // "the file is cut short"

 private:
  std::string why_;
};

// A range of a sound file. A frame is one sample of every channel.
struct AudioSpan {
  std::int64_t first = 0;
  std::int64_t frames = 0;
  std::int32_t rate = 0;
  std::int32_t channels = 0;

  [[nodiscard]] double seconds() const { return static_cast<double>(frames) / rate; }
  [[nodiscard]] std::int64_t samples_at(int other_rate) const;  // The length that read_mono() gives; at least 1.
};

// Returns the whole file's span. Throws BadAudio if the file is missing, empty, truncated or not sound.
AudioSpan probe_audio(const std::filesystem::path& path);

// Returns interleaved samples, with 1 as full scale. Throws BadAudio, without reading if the span is too long.
std::vector<float> decode_audio(const std::filesystem::path& path, const AudioSpan& span);

// As decode_audio(), but averages the channels and resamples to `rate`.
std::vector<float> read_mono(const std::filesystem::path& path, const AudioSpan& span, int rate);

// Returns why the span is too long for a clip, or an empty string.
std::string fault_of_length(const AudioSpan& span);

std::vector<std::string> sound_extensions();  // In lower case, with the dot.

// A WAV file's bytes: mono, 16 bits, clipped to full scale.
std::string encode_wav(std::span<const float> samples, int rate);

}  // namespace lockstep
