#include "zoo/speech/readers/manifest_columns.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/common/table_row.h"
#include "zoo/speech/readers/audio.h"

namespace lockstep {
namespace {

using Names = std::vector<std::string_view>;
using Columns = std::vector<std::size_t>;

struct ManifestRole {
  std::string_view noun;
  std::string_view flag;
  std::vector<Names> names;  // Groups of headings, the best match first.
};

ManifestRole audio_role() {
  return {"the sound files",
          "--audio-column",
          {{"audiofilepath", "audiopath", "audiofile", "audiofilename", "wavfilename", "wavpath", "wavfile", "filepath",
            "path"},
           {"filename", "file", "fname", "audio", "wav", "clip", "recording"},
           {"id", "uttid", "utteranceid"}}};
}

ManifestRole text_role() {
  return {"the transcripts",
          "--text-column",
          {{"normalizedtext", "normalisedtext", "textnormalized", "normalizedtranscription", "normalizedtranscript"},
           {"transcript", "transcription", "sentence", "text"},
           {"words", "wrd", "utterance", "caption", "label"}}};
}

bool is_among(std::string_view heading, const Names& names) {
  return std::ranges::count(names, plain_name(heading)) > 0;
}

class ColumnFinder {
 public:
  explicit ColumnFinder(const ManifestSample& sample) : sample_(sample) {}

  [[nodiscard]] std::size_t audio(const std::string& setting) const {
    const ManifestRole role = audio_role();
    if (!setting.empty()) return chosen(role, setting);
    const Columns with_files = where([&](std::size_t column) { return mostly(column, names_a_sound_file); });
    if (with_files.size() == 1) return with_files.front();
    const Columns known = by_heading(role);
    if (known.empty() && with_files.empty() && sample_.headings.empty()) return 0;
    return only(role, known.empty() ? with_files : known);
  }

  void find_text(const std::string& setting, ManifestPositions& positions) const {
    const ManifestRole role = text_role();
    Columns fit = setting.empty() ? by_heading(role) : Columns{chosen(role, setting)};
    if (fit.empty()) {
      fit = where([&](std::size_t column) {
        return column != positions.audio &&
               (sample_.width == 2 || (bytes_in(column) > 0 && !mostly(column, looks_numeric)));
      });
      if (is_ljspeech(positions.audio, fit)) {
        positions.spare_text = fit.front();
        fit = {fit.back()};
      }
    }
    positions.text = only(role, fit);
    if (positions.text == positions.audio) {
      throw column_error(role, text("column ", positions.text + 1, " would hold both the files and the transcripts"));
    }
  }

  [[nodiscard]] std::optional<std::size_t> first_named(const Names& names) const {
    const Columns found = headed([&](std::string_view heading) { return is_among(heading, names); });
    return found.empty() ? std::nullopt : std::optional{found.front()};
  }

 private:
  [[nodiscard]] Columns where(const std::function<bool(std::size_t)>& fits) const {
    Columns columns;
    for (std::size_t column = 0; column < sample_.width; ++column) {
      if (fits(column)) columns.push_back(column);
    }
    return columns;
  }

  [[nodiscard]] Columns headed(const std::function<bool(std::string_view)>& fits) const {
    return where(
        [&](std::size_t column) { return column < sample_.headings.size() && fits(sample_.headings[column]); });
  }

  [[nodiscard]] Columns by_heading(const ManifestRole& role) const {
    for (const Names& names : role.names) {
      Columns found = headed([&](std::string_view heading) { return is_among(heading, names); });
      if (!found.empty()) return found;
    }
    return {};
  }

  [[nodiscard]] bool mostly(std::size_t column, bool (*holds)(std::string_view)) const {
    return 2 * std::ranges::count_if(sample_.rows, [&](const auto& row) { return holds(row[column]); }) >
           std::ssize(sample_.rows);
  }

  [[nodiscard]] std::size_t bytes_in(std::size_t column) const {
    std::size_t bytes = 0;
    for (const std::vector<std::string>& row : sample_.rows) bytes += row[column].size();
    return bytes;
  }

  // LJSpeech's columns are an id, a text, and the same text with its numbers spelled out. The two mostly start alike.
  [[nodiscard]] bool is_ljspeech(std::size_t audio, const Columns& texts) const {
    if (audio != 0 || texts != Columns{1, 2}) return false;
    const auto alike = std::ranges::count_if(sample_.rows, [](const std::vector<std::string>& row) {
      return row[2].empty() || plain_name(row[1]).substr(0, 2) == plain_name(row[2]).substr(0, 2);
    });
    return 2 * alike >= std::ssize(sample_.rows);
  }

  [[nodiscard]] std::size_t chosen(const ManifestRole& role, const std::string& setting) const {
    if (const auto position = position_in(setting)) {
      if (*position < 1 || *position > sample_.width) throw column_error(role, text("there is no column ", *position));
      return *position - 1;
    }
    Columns found = headed([&](std::string_view heading) { return heading == setting; });
    if (found.empty()) found = headed([&](std::string_view heading) { return is_named_by(heading, setting); });
    if (found.empty()) throw column_error(role, "no column is named " + in_quotes(setting));
    return only(role, found);
  }

  [[nodiscard]] std::size_t only(const ManifestRole& role, const Columns& columns) const {
    if (columns.size() == 1) return columns.front();
    if (columns.empty()) throw column_error(role, text("no column is known to hold ", role.noun));
    throw column_error(role, text("columns ", columns[0] + 1, " and ", columns[1] + 1, " could each hold ", role.noun));
  }

  [[nodiscard]] InputError column_error(const ManifestRole& role, const std::string& cause) const {
    constexpr std::size_t kMaxShown = 20;
    const bool has_header = !sample_.headings.empty() || sample_.rows.empty();
    std::vector<std::string> cells;
    for (const std::string& cell : has_header ? sample_.headings : sample_.rows.front()) {
      if (cells.size() < kMaxShown) cells.push_back(in_quotes(cell));
    }
    return InputError{text(named(sample_.path), ": ", cause, ". Its ", has_header ? "columns are " : "first row is ",
                           joined(cells), "; say which holds ", role.noun, " with ", role.flag,
                           has_header ? ", by name or position from 1" : ", by position from 1")};
  }

  const ManifestSample& sample_;
};

}  // namespace

bool is_manifest_heading(std::string_view cell, const ManifestColumns& wanted) {
  for (const ManifestRole& role : {audio_role(), text_role()}) {
    if (std::ranges::any_of(role.names, [&](const Names& names) { return is_among(cell, names); })) return true;
  }
  return is_named_by(cell, wanted.audio) || is_named_by(cell, wanted.text);
}

bool names_a_sound_file(std::string_view cell) {
  const std::string name = lower_case(std::string{cell});
  return std::ranges::any_of(sound_extensions(), [&](const std::string& ending) { return name.ends_with(ending); });
}

ManifestPositions find_manifest_columns(const ManifestSample& sample, const ManifestColumns& wanted, Log& log) {
  const ColumnFinder finder{sample};
  ManifestPositions positions{.audio = finder.audio(wanted.audio)};
  finder.find_text(wanted.text, positions);
  positions.start = finder.first_named({"offset", "start", "starttime"});
  positions.end = finder.first_named({"end", "endtime"});
  positions.duration = finder.first_named({"duration"});

  const bool by_name =
      positions.text < sample.headings.size() && is_manifest_heading(sample.headings[positions.text], wanted);
  if (!by_name && wanted.text.empty() && (sample.width > 2 || !sample.headings.empty()) && !positions.spare_text) {
    log.info(text(named(sample.path), ": column ", positions.audio + 1, " is taken for the sound files and column ",
                  positions.text + 1, " for the transcripts; --audio-column and --text-column change that"));
  }
  return positions;
}

}  // namespace lockstep
