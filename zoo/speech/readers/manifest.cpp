#include "zoo/speech/readers/manifest.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/common/table_reader.h"
#include "zoo/speech/readers/manifest_columns.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

constexpr std::size_t kSampleRows = 300;
constexpr std::size_t kMaxKeys = 1000;

std::string_view cell_at(const Cells& cells, std::optional<std::size_t> column) {
  return column && *column < cells.size() ? cells[*column] : ""sv;
}

// Returns none for an empty cell. Accepts a decimal comma.
std::optional<double> seconds_in(std::string_view cell, std::string& fault) {
  if (cell.empty()) return std::nullopt;
  std::string digits{cell};
  std::ranges::replace(digits, ',', '.');
  double seconds = 0;
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), seconds);
  if (problem != std::errc{} || end != digits.data() + digits.size() || !std::isfinite(seconds) || seconds < 0) {
    fault = in_quotes(cell) + " is not a time in seconds";
    return std::nullopt;
  }
  return seconds;
}

ManifestRow row_of(const Cells& cells, const ManifestPositions& positions, std::int64_t line) {
  // Unlike is_missing(), this omits "null" and "None", which are words that people say.
  constexpr std::array kMissing{"NaN"sv, "N/A"sv, "#N/A"sv, "<NA>"sv, "\\N"sv, "#REF!"sv, "#NAME?"sv, "#VALUE!"sv};
  ManifestRow row{.line = line,
                  .file = std::string{cell_at(cells, positions.audio)},
                  .transcript = std::string{cell_at(cells, positions.text)}};
  if (row.transcript.empty()) row.transcript = cell_at(cells, positions.spare_text);
  if (std::ranges::count(kMissing, row.transcript) > 0) row.transcript.clear();

  // A duration without a start is ignored: it describes the whole file, and is often rounded.
  row.start = seconds_in(cell_at(cells, positions.start), row.fault);
  if (row.start) row.end = seconds_in(cell_at(cells, positions.end), row.fault);
  if (row.start && !row.end) {
    if (const auto duration = seconds_in(cell_at(cells, positions.duration), row.fault))
      row.end = *row.start + *duration;
  }
  if (row.file.empty() || row.file.find('\0') != std::string::npos) row.fault = "no sound file is named";
  return row;
}

// Each line is a name, a space and the transcript.
std::vector<ManifestRow> read_plain_list(const TextFile& file, Log& log) {
  std::vector<ManifestRow> rows;
  LineReader lines{file};
  while (const auto line = lines.next()) {
    const std::string_view whole = trimmed(*line);
    if (whole.empty() || whole.starts_with("# ")) continue;
    const std::size_t gap = std::min(whole.find_first_of(" \t"), whole.size());
    rows.push_back(row_of({std::string{whole.substr(0, gap)}, std::string{trimmed(whole.substr(gap))}},
                          {.audio = 0, .text = 1}, lines.line_number()));
  }
  lines.log_encoding(log);
  return rows;
}

// Whether the line is blank, a comment, or a code fence or bracket around pasted lines.
bool is_filler(std::string_view line) {
  line = trimmed(line);
  return line.empty() || line.starts_with('#') || line.starts_with("//") || line.starts_with("```") || line == "[" ||
         line == "]";
}

// A JSON object's keys and values, as text. Of a nested object only "path" is read: {"audio": {"path": "a.wav"}}.
using Fields = std::vector<std::pair<std::string, std::string>>;

std::optional<Fields> fields_of(std::string_view line) {
  if (line.ends_with("},")) line.remove_suffix(1);
  std::size_t keys = 0;
  const auto wanted = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (event != Json::parse_event_t::key) return depth <= 2;
    return depth == 1 ? ++keys <= kMaxKeys : parsed == "path";
  };
  const Json object = Json::parse(line, wanted, /*allow_exceptions=*/false);
  if (!object.is_object()) return std::nullopt;
  Fields fields;
  for (const auto& [key, outer] : object.items()) {
    const Json& value = outer.is_object() && outer.contains("path") ? outer.at("path") : outer;
    fields.emplace_back(key, value.is_string()   ? std::string{trimmed(value.get_ref<const std::string&>())}
                             : value.is_number() ? value.dump()
                                                 : std::string{});
  }
  return fields;
}

Cells cells_under(const Cells& headings, Fields fields) {
  Cells cells(headings.size());
  for (auto& [key, value] : fields) {
    const auto heading = std::ranges::find(headings, key);
    if (heading != headings.end()) cells[heading - headings.begin()] = std::move(value);
  }
  return cells;
}

ManifestSample sample_of_json_lines(const TextFile& file) {
  ManifestSample sample{.path = file.path};
  std::vector<Fields> objects;
  LineReader lines{file};
  for (auto line = lines.next(); line && objects.size() < kSampleRows; line = lines.next()) {
    std::optional<Fields> fields = fields_of(*line);
    if (!fields) continue;
    for (const auto& [key, value] : *fields) {
      if (sample.headings.size() < kMaxKeys && std::ranges::count(sample.headings, key) == 0) {
        sample.headings.push_back(key);
      }
    }
    objects.push_back(std::move(*fields));
  }
  if (sample.headings.empty()) {
    throw InputError{text(named(file.path), " is not JSON Lines: each line must be one whole object, such as ",
                          R"({"path": "a.wav", "text": "hello"})")};
  }
  sample.width = sample.headings.size();
  for (Fields& fields : objects) sample.rows.push_back(cells_under(sample.headings, std::move(fields)));
  return sample;
}

std::vector<ManifestRow> read_json_lines(const TextFile& file, const ManifestColumns& wanted, Log& log) {
  ManifestSample sample = sample_of_json_lines(file);
  // Objects omit keys that they do not need, so the first one with an offset may come after the sampled lines.
  for (const char* key : {"offset", "duration"}) {
    if (std::ranges::count(sample.headings, key) == 0) sample.headings.emplace_back(key);
  }
  ManifestPositions positions = find_manifest_columns(sample, wanted, log);
  const auto column_of = [&](const char* key) {
    return std::ranges::find(sample.headings, key) - sample.headings.begin();
  };
  if (!positions.start) positions.start = column_of("offset");
  if (!positions.duration) positions.duration = column_of("duration");

  std::vector<ManifestRow> rows;
  LineReader lines{file};
  while (const auto line = lines.next()) {
    if (is_filler(*line)) continue;
    if (std::optional<Fields> fields = fields_of(*line)) {
      rows.push_back(row_of(cells_under(sample.headings, std::move(*fields)), positions, lines.line_number()));
    } else {
      rows.push_back({.line = lines.line_number(), .fault = "the line is not a JSON object"});
    }
  }
  lines.log_encoding(log);
  return rows;
}

// Hand-made tables often leave the last column of text unquoted, although it holds separators. This rejoins it.
void rejoin_last_cell(Cells& cells, std::size_t width, const ManifestPositions& positions, std::string_view separator) {
  while (cells.size() > width && cells.back().empty()) cells.pop_back();
  if (cells.size() <= width || positions.text + 1 != width) return;
  const std::string between = separator == kBlanks ? " " : text(separator, " ");
  cells[positions.text] = joined(std::span{cells}.subspan(positions.text), between);
  cells.resize(width);
}

ManifestSample sample_of(const TableReader& table) {
  const TableLayout& layout = table.layout();
  ManifestSample sample{table.path(), layout.headings, layout.width, table.preview()};
  // R writes row names under no heading.
  const bool shifted = sample.headings.size() + 1 == sample.width && !sample.rows.empty() &&
                       std::ranges::all_of(sample.rows, [](const Cells& row) { return looks_numeric(row.front()); });
  if (shifted) sample.headings.insert(sample.headings.begin(), "");
  if (!sample.headings.empty()) sample.width = sample.headings.size();
  if (sample.headings.empty() && layout.separator == kBlanks) sample.width = 2;
  for (Cells& row : sample.rows) row.resize(sample.width);
  return sample;
}

std::vector<ManifestRow> read_table(const TextFile& file, const ManifestColumns& wanted, Log& log) {
  std::optional<TableReader> table;
  table.emplace(file, [&](std::string_view cell) { return is_manifest_heading(cell, wanted); });
  // A transcript such as "file" or "sentence" can make its row look like a header. If so, read without known headings.
  if (std::ranges::any_of(table->layout().headings, names_a_sound_file)) {
    table.emplace(file, [](std::string_view /*cell*/) { return false; });
  }
  if (std::ranges::any_of(table->layout().headings, names_a_sound_file)) {
    throw InputError{text(named(file.path),
                          ": a row that names a sound file looks like a header, as numbers follow its ",
                          "words. Add a header, such as path,transcript")};
  }
  const ManifestSample sample = sample_of(*table);
  const ManifestPositions positions = find_manifest_columns(sample, wanted, log);

  // A first row that names no sound file, while the next row does, is a header of unknown words.
  const auto has_file = [&](const Cells& cells) { return names_a_sound_file(cell_at(cells, positions.audio)); };
  bool may_be_header = sample.headings.empty() && sample.rows.size() > 1 && has_file(sample.rows[1]);
  std::int64_t passed_over = table->title_lines();

  std::vector<ManifestRow> rows;
  while (const TableRow* row = table->next()) {
    Cells cells{row->cells().begin(), row->cells().end()};
    if (std::exchange(may_be_header, false) && !has_file(cells)) {
      ++passed_over;
      continue;
    }
    rejoin_last_cell(cells, sample.width, positions, table->layout().separator);
    rows.push_back(row_of(cells, positions, table->line()));
    if (cells.size() > sample.width) {
      rows.back().fault = text("the row has ", counted(std::ssize(cells), "cell"), " where others have ", sample.width);
    }
  }
  table->log_encoding(log);
  if (passed_over > 0)
    log.info(text(named(file.path), ": passed over ", counted(passed_over, "line"), " above the table"));
  return rows;
}

std::string first_line_of(const TextFile& file) {
  LineReader lines{file};
  while (const auto line = lines.next()) {
    if (!is_filler(*line)) return std::string{trimmed(*line)};
  }
  return {};
}

// Whether the line is like "a.wav yes, sir", where the commas belong to the transcript.
bool is_plain_row(std::string_view line) {
  const std::size_t gap = line.find(' ');
  return gap != std::string_view::npos && names_a_sound_file(line.substr(0, gap)) &&
         line.find_first_of(",;|\t") > line.find_first_not_of(' ', gap);
}

}  // namespace

std::vector<ManifestRow> read_manifest(const fs::path& path, const ManifestColumns& wanted, Log& log,
                                       const std::string& encoding) {
  const TextFile file{path, encoding};
  if (lower_case(path.filename()).ends_with(kChapterListEnding)) return read_plain_list(file, log);
  if (names_a_sound_file(path.native())) {
    throw InputError{text(named(path), " is a sound file; name a manifest that lists the files and their transcripts")};
  }
  const std::string start = first_line_of(file);
  if (start.starts_with('{') || start.starts_with("[{")) return read_json_lines(file, wanted, log);
  return is_plain_row(start) ? read_plain_list(file, log) : read_table(file, wanted, log);
}

}  // namespace lockstep
