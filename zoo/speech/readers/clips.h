// Sets of transcribed clips, whose sound stays on disk. docs/reference/data.md describes the layouts.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/log.h"
#include "worker/settings/settings.h"
#include "zoo/speech/readers/alphabet.h"
#include "zoo/speech/readers/audio.h"

namespace lockstep {

struct Clip {
  std::string path;
  std::string transcript;  // Normalised, and not empty.
  AudioSpan span;
  std::shared_ptr<const std::string> manifest;
  std::int64_t line = 0;

  [[nodiscard]] std::string describe() const;  // "'a.wav' ('train.csv', line 7)"
  [[nodiscard]] std::vector<float> read(int rate) const { return read_mono(path, span, rate); }
};

struct ClipSets {
  std::vector<Clip> train;  // Not empty.
  std::vector<Clip> eval;
  std::int64_t skipped = 0;
};

// What a model asks of its clips.
struct ClipRules {
  TextRules text;
  std::function<std::string(const Clip&)> fault_of;  // Optional. Returns why to skip a clip, or an empty string.
};

// A model that reads clips must declare these options.
inline std::vector<ModelOption> manifest_options() {
  return {{"audio-column", "The manifest's column of sound files: a name, or a position from 1", std::string{}},
          {"text-column", "The manifest's column of transcripts: a name, or a position from 1", std::string{}}};
}

// Reads --data, and --eval-data or an evaluation set beside the data. Without either, it makes a seeded split. Bad
// clips are logged, skipped and counted, identically on every rank. Throws InputError.
ClipSets read_clip_sets(const Settings& settings, const ClipRules& rules, Log& log);

Alphabet alphabet_of(std::span<const Clip> clips);

// For Dataset::fingerprint(). Hashes the files' names (not their folders), the spans and the transcripts.
std::uint64_t fingerprint_of_clips(std::span<const Clip> clips);

}  // namespace lockstep
