#include "zoo/speech/readers/audio.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/speech/readers/sound_file.h"

namespace lockstep {
namespace {

// Some programs write floats on the scale of 32-bit integers. Anything larger is not sound, and may overflow.
constexpr float kLargestSample = 1e10F;

// Hands the span to `take` in interleaved blocks, so that many channels cost no more memory than one.
template <class Take>
void read_blocks(const std::filesystem::path& path, const AudioSpan& span, const Take& take) {
  constexpr std::int64_t kBlockFrames = 8192;
  if (std::string fault = fault_of_length(span); !fault.empty()) throw BadAudio{path, std::move(fault)};
  SoundFile file{path};
  if (file.stated().rate != span.rate || file.stated().channels != span.channels) {
    throw BadAudio{path, "the file has changed since the job started"};
  }
  if (span.first > 0 && !file.seek(span.first)) throw BadAudio{path, "the file is damaged or cut short"};
  std::vector<float> block;
  for (std::int64_t left = span.frames; left > 0; left -= kBlockFrames) {
    const std::int64_t frames = std::min(left, kBlockFrames);
    block.resize(frames * span.channels);
    if (file.read(block) != frames) throw BadAudio{path, "the file is damaged or cut short"};
    if (!std::ranges::all_of(block, [](float sample) { return std::abs(sample) <= kLargestSample; })) {
      throw BadAudio{path, "the file holds samples that are infinite, huge or not numbers"};
    }
    take(block);
  }
}

std::vector<float> resampled(const std::vector<float>& samples, const AudioSpan& span, int rate) {
  std::vector<float> result(span.samples_at(rate));
  const soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  std::size_t made = 0;
  if (const soxr_error_t error = soxr_oneshot(span.rate, rate, 1, samples.data(), samples.size(), nullptr,
                                              result.data(), result.size(), &made, nullptr, &quality, &one_thread)) {
    throw std::runtime_error{text("cannot resample from ", span.rate, " to ", rate, " Hz: ", error)};
  }
  return result;
}

}  // namespace

BadAudio::BadAudio(const std::filesystem::path& path, std::string why)
    : InputError(text(named(path), ": ", why)), why_(std::move(why)) {}

std::int64_t AudioSpan::samples_at(int other_rate) const {
  return std::max<std::int64_t>(1, ((frames * other_rate) + (rate / 2)) / rate);
}

std::string fault_of_length(const AudioSpan& span) {
  if (span.seconds() <= kLongestClipSeconds) return {};
  return text("it lasts ", decimal(span.seconds(), 1), " s, and the limit for a clip is ", kLongestClipSeconds,
              " s; cut it into pieces");
}

std::vector<std::string> sound_extensions() {
  return {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".sph"};
}

AudioSpan probe_audio(const std::filesystem::path& path) {
  SoundFile file{path};
  AudioSpan span = file.stated();
  span.frames = file.checked_frames();
  return span;
}

std::vector<float> decode_audio(const std::filesystem::path& path, const AudioSpan& span) {
  std::vector<float> samples;
  read_blocks(path, span,
              [&](const std::vector<float>& block) { samples.insert(samples.end(), block.begin(), block.end()); });
  return samples;
}

std::vector<float> read_mono(const std::filesystem::path& path, const AudioSpan& span, int rate) {
  std::vector<float> mono;
  if (span.channels == 1) {
    mono = decode_audio(path, span);
  } else {
    read_blocks(path, span, [&](const std::vector<float>& block) {
      for (auto frame = block.begin(); frame != block.end(); frame += span.channels) {
        mono.push_back(std::accumulate(frame, frame + span.channels, 0.0F) / static_cast<float>(span.channels));
      }
    });
  }
  if (span.rate == rate) return mono;
  return resampled(mono, span, rate);
}

}  // namespace lockstep
