// Which columns of a manifest, or keys of its JSON objects, hold what.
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

// Throws InputError, naming the setting that settles it, rather than guess between two.
ManifestPositions find_manifest_columns(const ManifestSample& sample, const ManifestColumns& wanted, Log& log);

}  // namespace lockstep
