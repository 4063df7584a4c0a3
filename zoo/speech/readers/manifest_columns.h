// Finds which columns of a manifest, or keys of its JSON objects, hold the file, the transcript and the times.
#pragma once

#include "zoo/speech/readers/manifest.h"

namespace lockstep {

// The start of a manifest. Each row has `width` cells.
struct ManifestSample {
  std::filesystem::path path;
  std::vector<std::string> headings;  // Empty without a header.
  std::size_t width = 0;
  std::vector<std::vector<std::string>> rows;
};

struct ManifestPositions {
  std::size_t audio = 0;
  std::size_t text = 0;
  std::optional<std::size_t> spare_text;  // Read where `text` is empty: LJSpeech's column before normalisation.
  std::optional<std::size_t> start;
  std::optional<std::size_t> end;
  std::optional<std::size_t> duration;
};

bool is_manifest_heading(std::string_view cell, const ManifestColumns& wanted);
bool names_a_sound_file(std::string_view cell);

// If a column is ambiguous, this does not guess: it throws an InputError that names the flag to set.
ManifestPositions find_manifest_columns(const ManifestSample& sample, const ManifestColumns& wanted, Log& log);

}  // namespace lockstep
