#include "zoo/speech/readers/clips.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/line_reader.h"
#include "worker/plan/batch_plan.h"
#include "worker/task/bad_sample.h"
#include "zoo/common/file_index.h"
#include "zoo/speech/readers/clip_layout.h"

namespace lockstep {
namespace {

struct ListedClip {
  std::shared_ptr<const std::string> manifest;
  ManifestRow row;
  std::size_t file = 0;  // Indexes the distinct files, since many clips may be parts of one file.
};

// Narrows the whole file's span to the row's part of it. Returns why that is impossible, or an empty string.
std::string narrow(AudioSpan& span, const ManifestRow& row) {
  constexpr double kRoundingSeconds = 0.1;
  if (!row.start) return {};
  const double end = row.end.value_or(span.seconds());
  if (*row.start >= span.seconds() || end > span.seconds() + kRoundingSeconds) {
    return text("the part from ", *row.start, " to ", end, " s is not within the file's ", decimal(span.seconds(), 2),
                " s");
  }
  span.first = std::llround(*row.start * span.rate);
  span.frames = std::min<std::int64_t>(span.frames, std::llround(end * span.rate)) - span.first;
  return span.frames > 0 ? "" : text("the part from ", *row.start, " to ", end, " s is empty");
}

class ClipSetReader {
 public:
  ClipSetReader(const Settings& settings, const ClipRules& rules, Log& log)
      : settings_(settings), rules_(rules), log_(log) {}

  [[nodiscard]] std::int64_t skipped() const { return skipped_; }

  std::vector<Clip> read(const ClipSource& source) {
    std::vector<ListedClip> listed = list(source);
    if (listed.empty()) throw InputError{text(named(source.name), " lists no clips")};
    const std::vector<Indexed<AudioSpan>> files = index(source, listed);

    std::vector<Clip> clips;
    clips.reserve(listed.size());
    std::vector<std::string> faults;
    for (ListedClip& entry : listed) {
      Clip clip{.path = std::move(entry.row.file), .manifest = entry.manifest, .line = entry.row.line};
      const std::string fault =
          entry.row.fault.empty() ? complete(clip, entry.row, files[entry.file]) : entry.row.fault;
      if (fault.empty()) {
        clips.push_back(std::move(clip));
      } else {
        faults.push_back(text(clip.describe(), ": ", fault));
      }
    }
    report(source, faults, std::ssize(listed));
    return clips;
  }

 private:
  [[nodiscard]] std::vector<ListedClip> list(const ClipSource& source) const {
    const ManifestColumns columns{settings_.option<std::string>("audio-column"),
                                  settings_.option<std::string>("text-column")};
    std::vector<ListedClip> listed;
    for (const std::filesystem::path& path : source.manifests) {
      std::vector<ManifestRow> rows = read_manifest(path, columns, log_, settings_.encoding);
      resolve_files(path, rows);
      const auto manifest = std::make_shared<const std::string>(path);
      for (ManifestRow& row : rows) listed.push_back({manifest, std::move(row)});
    }
    return listed;
  }

  [[nodiscard]] std::vector<Indexed<AudioSpan>> index(const ClipSource& source, std::vector<ListedClip>& listed) const {
    std::vector<std::string> files;
    std::unordered_map<std::string_view, std::size_t> numbers(listed.size());
    for (ListedClip& entry : listed) {
      if (!entry.row.fault.empty()) continue;
      entry.file = numbers.try_emplace(entry.row.file, files.size()).first->second;
      if (entry.file == files.size()) files.push_back(entry.row.file);
    }
    const auto probe = [](const std::string& path) {
      try {
        return probe_audio(path);
      } catch (const BadAudio& bad) {
        throw InputError{bad.why()};
      }
    };
    return index_files<AudioSpan>({.kind = "clips-1", .source = source.name, .files = files, .cache = settings_.cache},
                                  probe, log_);
  }

  // Fills in the clip's span and transcript. Returns why the clip cannot be used, or an empty string.
  std::string complete(Clip& clip, const ManifestRow& row, const Indexed<AudioSpan>& file) const {
    if (!file.fault.empty()) return file.fault;
    clip.span = file.metadata;
    if (std::string fault = narrow(clip.span, row); !fault.empty()) return fault;
    if (std::string fault = fault_of_length(clip.span); !fault.empty()) return fault;
    clip.transcript = normalised(row.transcript, rules_.text);
    if (clip.transcript.empty()) return "it has no transcript";
    return rules_.fault_of ? rules_.fault_of(clip) : "";
  }

  void report(const ClipSource& source, const std::vector<std::string>& faults, std::int64_t all) {
    constexpr std::int64_t kMaxNamed = 10;
    const std::int64_t bad = std::ssize(faults);
    if (bad == all || too_many_are_bad(bad, all, settings_.max_bad_share)) {
      throw InputError{text(named(source.name), ": ", bad, " of ", counted(all, "clip"), " cannot be used",
                            bad == all ? " (paths start from the manifest's folder)"
                                       : text(", which is over the limit of ", 100 * settings_.max_bad_share,
                                              "%; mend them, or raise --max-bad-share"),
                            ". The first is ", faults.front())};
    }
    for (std::int64_t at = 0; at < bad; ++at) {
      log_.write(at < kMaxNamed ? Severity::kWarning : Severity::kDetail, faults[at] + "; it is skipped");
    }
    if (bad > 1) {
      log_.warn(text(named(source.name), ": skipped ", bad, " of ", counted(all, "clip"),
                     bad > kMaxNamed ? "; --verbose names them all" : ""));
    }
    skipped_ += bad;
  }

  const Settings& settings_;
  const ClipRules& rules_;
  Log& log_;
  std::int64_t skipped_ = 0;
};

}  // namespace

std::string Clip::describe() const {
  return path.empty() ? place_in(*manifest, line) : text(named(path), " (", place_in(*manifest, line), ")");
}

ClipSets read_clip_sets(const Settings& settings, const ClipRules& rules, Log& log) {
  const ClipSources sources = find_clip_sources(settings.data, settings.eval_data);
  ClipSetReader reader{settings, rules, log};
  ClipSets sets{.train = reader.read(sources.train)};
  if (sources.eval) {
    if (settings.eval_data.empty()) log.info(text("Evaluating on ", named(sources.eval->name), "."));
    sets.eval = reader.read(*sources.eval);
  } else {
    std::vector<Clip> all = std::exchange(sets.train, {});
    const Split split = split_samples(std::ssize(all), settings.eval_share, settings.seed);
    for (const std::int64_t index : split.train) sets.train.push_back(std::move(all[index]));
    for (const std::int64_t index : split.eval) sets.eval.push_back(std::move(all[index]));
  }
  sets.skipped = reader.skipped();
  return sets;
}

Alphabet alphabet_of(std::span<const Clip> clips) {
  Alphabet alphabet;
  for (const Clip& clip : clips) alphabet.add(clip.transcript);
  return alphabet;
}

std::uint64_t fingerprint_of_clips(std::span<const Clip> clips) {
  const auto hash_of = [](std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); };
  std::uint64_t hash = 0;
  for (const Clip& clip : clips) {
    const std::string_view name = std::string_view{clip.path}.substr(clip.path.rfind('/') + 1);
    hash =
        derive_seed(hash, hash_of(name), hash_of(clip.transcript), clip.span.first, clip.span.frames, clip.span.rate);
  }
  return hash;
}

}  // namespace lockstep
