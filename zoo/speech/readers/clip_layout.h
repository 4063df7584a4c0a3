// Finds the manifests of a set of clips, and the files that they name.
#pragma once

#include "zoo/speech/readers/manifest.h"

namespace lockstep {

struct ClipSource {
  std::filesystem::path name;  // The manifest, or the folder if there are many.
  std::vector<std::filesystem::path> manifests;
};

struct ClipSources {
  ClipSource train;
  std::optional<ClipSource> eval;
};

// Each path is a file or a folder. With an empty `eval_data`, a set beside the training set is used if there is one.
// Throws InputError.
ClipSources find_clip_sources(const std::string& data, const std::string& eval_data);

// Turns each row's file into a path. A few rows are tried to learn what all omit: a folder, or the extension.
void resolve_files(const std::filesystem::path& manifest, std::vector<ManifestRow>& rows);

}  // namespace lockstep
