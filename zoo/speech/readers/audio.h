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

// A stretch of a file. A frame is one sample of every channel.
struct AudioSpan {
  std::int64_t first = 0;
  std::int64_t frames = 0;
  std::int32_t rate = 0;
  std::int32_t channels = 0;

  [[nodiscard]] double seconds() const { return static_cast<double>(frames) / rate; }
  [[nodiscard]] std::int64_t samples_at(int other_rate) const;  // How many read_mono() gives; at least one.
};

// The whole file, from its header and its end. Throws BadAudio if it is missing, empty, cut short or not sound.
AudioSpan probe_audio(const std::filesystem::path& path);

// Interleaved, with 1 as full scale. Throws BadAudio, also at once for a span over kLongestClipSeconds.
std::vector<float> decode_audio(const std::filesystem::path& path, const AudioSpan& span);

// The same, with the channels averaged, at `rate`.
std::vector<float> read_mono(const std::filesystem::path& path, const AudioSpan& span, int rate);

// Why a span is refused without being read, or nothing.
std::string fault_of_length(const AudioSpan& span);

std::vector<std::string> sound_extensions();  // In lower case, with the dot.

// A WAV file's bytes: mono, 16 bits, clipped to full scale.
std::string encode_wav(std::span<const float> samples, int rate);

}  // namespace lockstep
