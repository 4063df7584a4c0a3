// A list of sound files and their transcripts: a table, JSON Lines, or a chapter's list in LibriSpeech.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"

namespace lockstep {

// Each column is given by its heading or by its position from 1. An empty string means that it is detected.
struct ManifestColumns {
  std::string audio;
  std::string text;
};

struct ManifestRow {
  std::int64_t line = 0;
  std::string file;  // As written.
  std::string transcript;
  std::optional<double> start;  // Seconds, if the clip is a part of its file.
  std::optional<double> end;
  std::string fault;  // If it is not empty, the row cannot be used.
};

inline constexpr std::string_view kChapterListEnding = ".trans.txt";

// Opens no sound file. Throws InputError if the whole manifest is unusable or its columns are ambiguous.
std::vector<ManifestRow> read_manifest(const std::filesystem::path& path, const ManifestColumns& wanted, Log& log,
                                       const std::string& encoding = "");

}  // namespace lockstep
