#include "zoo/speech/readers/clip_layout.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Paths = std::vector<fs::path>;

// In order of preference. The evaluation set picks the best checkpoint, so a test set is the last choice.
constexpr std::array kEvalWords{"dev"sv, "val"sv, "valid"sv, "validation"sv, "eval"sv, "test"sv, "testing"sv};
constexpr std::array kTrainWords{"train"sv, "training"sv};
constexpr std::array kWholeSetWords{"validated"sv, "metadata"sv, "manifest"sv};
constexpr int kDeepestFolder = 4;

std::string name_of(const fs::path& path) { return lower_case(path.filename()); }

// Where `word` stands in `name` with no letter on either side.
std::size_t find_word(std::string_view name, std::string_view word) {
  const auto is_letter = [&](std::size_t at) { return at < name.size() && name[at] >= 'a' && name[at] <= 'z'; };
  std::size_t at = name.find(word);
  while (at != std::string_view::npos && (is_letter(at - 1) || is_letter(at + word.size()))) {
    at = name.find(word, at + 1);
  }
  return at;
}

Paths filtered(const Paths& paths, const std::function<bool(const fs::path&)>& fits) {
  Paths kept;
  std::ranges::copy_if(paths, std::back_inserter(kept), fits);
  return kept;
}

// Returns the paths whose names contain the earliest of `words` that any name contains.
Paths with_word(const Paths& paths, std::span<const std::string_view> words) {
  for (const std::string_view word : words) {
    Paths found =
        filtered(paths, [&](const fs::path& path) { return find_word(name_of(path), word) != std::string::npos; });
    if (!found.empty()) return found;
  }
  return {};
}

Paths manifests_among(const Paths& files) {
  return filtered(files, [&](const fs::path& path) {
    const bool gzipped = path.extension() == ".gz";
    if (gzipped && std::ranges::binary_search(files, fs::path{path}.replace_extension())) return false;
    const fs::path extension = fs::path{name_of(gzipped ? path.stem() : path)}.extension();
    if (extension == ".csv" || extension == ".tsv" || extension == ".jsonl" || extension == ".ndjson") return true;
    // Most text and JSON files are not manifests, so these also need a telling name.
    const Paths one{path};
    return (extension == ".txt" || extension == ".json") &&
           !(with_word(one, kTrainWords).empty() && with_word(one, kEvalWords).empty() &&
             with_word(one, kWholeSetWords).empty());
  });
}

// LibriSpeech: speaker/chapter/speaker-chapter.trans.txt.
void add_chapter_lists(const FolderListing& listing, int depth_left, Paths& lists) {
  for (const fs::path& file : listing.files) {
    if (name_of(file).ends_with(kChapterListEnding)) lists.push_back(file);
  }
  if (depth_left == 0) return;
  for (const fs::path& folder : listing.folders) add_chapter_lists(list_folder(folder), depth_left - 1, lists);
}

// Finds the evaluation set beside a training set: test.csv for train.csv, or dev-clean for train-other-500.
std::optional<fs::path> eval_set_beside(const fs::path& train) {
  const std::string name = name_of(train);
  std::vector<std::string> partners;
  for (const std::string_view word : kTrainWords) {
    const std::size_t at = find_word(name, word);
    if (at == std::string::npos) continue;
    for (const std::string_view other : kEvalWords)
      partners.push_back(std::string{name}.replace(at, word.size(), other));
  }
  if (partners.empty()) return std::nullopt;
  if (name.starts_with("train-"))
    partners.insert(partners.end(), {"dev-clean", "dev-other", "test-clean", "test-other"});

  const FolderListing listing = list_folder(folder_of(train));
  const Paths& beside = is_folder(train) ? listing.folders : listing.files;
  for (const std::string& partner : partners) {
    if (const auto found = std::ranges::find(beside, partner, name_of); found != beside.end()) return *found;
  }
  return std::nullopt;
}

class ManifestFinder {
 public:
  ManifestFinder(std::span<const std::string_view> words, std::string_view flag) : words_(words), flag_(flag) {}

  ClipSource find(const fs::path& path, int depth = 0) {
    if (!is_present(path)) throw InputError{text(named(path), " does not exist; check ", flag_)};
    trail_.push_back(path);
    if (!is_folder(path)) return {path, {path}};

    const FolderListing listing = list_folder(path);
    if (const Paths manifests = manifests_among(listing.files); !manifests.empty()) {
      Paths best = with_word(manifests, words_);
      if (best.empty()) best = with_word(manifests, kWholeSetWords);
      if (best.empty()) best = manifests;
      if (best.size() == 1) return find(best.front(), depth + 1);
      throw InputError{text(named(path), " holds several manifests (", some_names(best), "); name one with ", flag_)};
    }
    ClipSource source{path};
    const Paths parts = with_word(listing.folders, words_);
    if (!parts.empty() && depth < kDeepestFolder) {
      for (const fs::path& part : parts)
        std::ranges::move(find(part, depth + 1).manifests, std::back_inserter(source.manifests));
      if (parts.size() == 1) source.name = source.manifests.size() == 1 ? source.manifests.front() : parts.front();
      return source;
    }
    add_chapter_lists(listing, 2, source.manifests);
    if (!source.manifests.empty()) return source;
    if (listing.folders.size() == 1 && depth < kDeepestFolder) {
      if (std::optional<ClipSource> inner = find_below(listing.folders.front(), depth)) return *inner;
    }
    throw InputError{text(named(path), " holds no manifest of clips, such as train.csv or metadata.csv",
                          listing.folders.empty() ? "" : ", and has the folders " + some_names(listing.folders),
                          "; unpack any archive, and name the manifest or its folder with ", flag_)};
  }

  // The folders and the file that led to the set, the outermost first.
  [[nodiscard]] const Paths& trail() const { return trail_; }

 private:
  // Returns none for a folder that holds only sound, so that the error names the folder above it.
  std::optional<ClipSource> find_below(const fs::path& folder, int depth) {
    const FolderListing listing = list_folder(folder);
    if (listing.folders.empty() && manifests_among(listing.files).empty()) return std::nullopt;
    return find(folder, depth + 1);
  }

  std::span<const std::string_view> words_;
  std::string_view flag_;
  Paths trail_;
};

fs::path without_last_slash(const fs::path& path) { return path.has_filename() ? path : path.parent_path(); }

std::string path_of(const std::string& folder, std::string file, std::string_view extension) {
  std::ranges::replace(file, '\\', '/');
  return (file.starts_with('/') ? file : folder + file).append(extension);
}

}  // namespace

ClipSources find_clip_sources(const std::string& data, const std::string& eval_data) {
  if (data.empty()) throw InputError{"no clips are named; give a manifest of them, or its folder, with --data"};
  ManifestFinder for_training{kTrainWords, "--data"};
  ClipSources sources{.train = for_training.find(without_last_slash(data))};
  std::optional<fs::path> eval;
  if (!eval_data.empty()) eval = without_last_slash(eval_data);
  for (const fs::path& step : for_training.trail()) {
    if (!eval) eval = eval_set_beside(step);
  }
  if (eval) sources.eval = ManifestFinder{kEvalWords, "--eval-data"}.find(*eval);
  return sources;
}

void resolve_files(const fs::path& manifest, std::vector<ManifestRow>& rows) {
  constexpr std::size_t kRowsTried = 8;
  std::vector<std::string> tried;
  for (std::size_t at = 0; at < rows.size(); at += 1 + (rows.size() / kRowsTried)) {
    if (!rows[at].file.empty()) tried.push_back(rows[at].file);
  }
  const std::string beside = manifest.has_parent_path() ? (manifest.parent_path() / "").native() : "";
  std::string best_folder = beside;
  std::string_view best_extension;
  std::ptrdiff_t most_found = 0;
  for (const char* inner : {"", "clips/", "wavs/", "wav/", "audio/"}) {
    for (const std::string_view extension : {""sv, ".flac"sv, ".wav"sv, ".mp3"sv}) {
      if (most_found == std::ssize(tried)) break;
      const std::ptrdiff_t found = std::ranges::count_if(
          tried, [&](const std::string& file) { return is_present(path_of(beside + inner, file, extension)); });
      if (found <= most_found) continue;
      most_found = found;
      best_folder = beside + inner;
      best_extension = extension;
    }
  }
  for (ManifestRow& row : rows) {
    if (!row.file.empty()) row.file = path_of(best_folder, std::move(row.file), best_extension);
  }
}

}  // namespace lockstep
