#include "worker/settings/job_file.h"

#include <toml++/toml.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/line_reader.h"
#include "worker/settings/keys.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kMostLines = 10'000;
constexpr std::ptrdiff_t kMostDots = 5'000;  // The parser recurses once for each dot of a dotted key.

// What people most often get wrong when they type TOML.
std::string_view advice_for(std::string_view line) {
  const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
  if (has("“") || has("”") || has("‘") || has("’")) return "use straight quotes";
  if (has("\xc2\xa0")) return "it has a no-break space; type an ordinary one";
  if (has("\\")) return "a backslash starts an escape between double quotes; use single quotes";
  return "a job file has lines such as batch = 256, lr = 0.01, exact = true and data = \"my/folder\"";
}

toml::table parse_toml(const fs::path& path) {
  std::vector<std::string> lines;
  LineReader reader{{path}};
  std::ptrdiff_t dots = 0;
  while (const auto line = reader.next()) {
    dots += std::ranges::count(*line, '.');
    if (reader.line_number() > kMostLines || dots > kMostDots) {
      throw InputError{text(named(path), " is too long for a job file, which has at most ", counted(kMostLines, "line"),
                            " and ", counted(kMostDots, "dot"), "; if it is data, put --data before it")};
    }
    lines.emplace_back(*line);
  }
  try {
    return toml::parse(joined(lines, "\n") + "\n");
  } catch (const toml::parse_error& problem) {
    const std::size_t number = std::clamp<std::size_t>(problem.source().begin.line, 1, lines.size());
    const std::string& line = lines[number - 1];
    if (path.extension() != ".toml" && line.find('=') == std::string::npos) {
      throw InputError{text(named(path), " is not a TOML job file; if it is data, put --data before it")};
    }
    const bool repeated = problem.description().find("redefine") != std::string_view::npos;
    throw InputError{
        text(place_in(path, static_cast<std::int64_t>(number)), ": ", in_quotes(line),
             repeated ? " sets a key for the second time; keep one" : text(" is not valid TOML; ", advice_for(line)))};
  }
}

std::string value_text(const toml::node& node, const Assignment& given) {
  if (const auto* value = node.as_string()) {
    if (value->get().find('\0') == std::string::npos) return value->get();
    throw InputError{text(given.place, ": ", in_quotes(given.key), " holds a zero byte")};
  }
  if (const auto* value = node.as_boolean()) return spelled(value->get());
  if (const auto* value = node.as_integer()) return spelled(value->get());
  if (const auto* value = node.as_floating_point()) return spelled(value->get());
  if (node.is_table()) {
    throw InputError{text(given.place, ": ", in_quotes(given.key),
                          " is a section, and a job file has none; put its keys at the top level")};
  }
  throw InputError{
      text(given.place, ": ", in_quotes(given.key), " takes one number, true or false, or text in quotes")};
}

std::string as_toml(const OptionValue& value) {
  const auto* words = std::get_if<std::string>(&value);
  if (words == nullptr) return spelled(value);
  const toml::value<std::string> node{*words};
  std::ostringstream out;
  out << toml::toml_formatter{node, toml::format_flags::allow_unicode_strings};
  return std::move(out).str();
}

// The common keys, and the model's own as far as the settings show them.
std::vector<Key> keys_of(const Settings& settings) {
  ModelInfo model{.name = settings.model};
  for (const auto& [name, value] : settings.model_options)
    model.options.push_back({.name = name, .default_value = value});
  return all_keys({&model, 1});
}

}  // namespace

Layer read_job_file(const fs::path& path) {
  if (is_folder(path) || !is_present(path)) {
    throw InputError{text("there is no job file ", named(path), is_folder(path) ? ": that is a folder" : "",
                          ". A word that follows no flag names the job file; data follows --data")};
  }
  const toml::table table = parse_toml(path);
  std::multimap<std::int64_t, Assignment> by_line;
  std::map<std::string, std::int64_t> line_of;
  for (const auto& [key, node] : table) {
    const std::int64_t line = key.source().begin.line;
    Assignment given{.key = with_dashes(std::string{key.str()}), .place = place_in(path, line)};
    if (const auto [other, fresh] = line_of.emplace(given.key, line); !fresh) {
      throw InputError{
          text(given.place, ": ", in_quotes(given.key), " is also set on line ", other->second, "; keep one")};
    }
    given.value = value_text(node, given);
    by_line.emplace(line, std::move(given));
  }
  Layer layer{.folder = path.parent_path()};
  for (auto& [line, given] : by_line) layer.assignments.push_back(std::move(given));
  return layer;
}

std::string to_job_file(const Settings& settings) {
  std::string file;
  std::string group;
  for (const Key& key : keys_of(settings)) {
    if (key.name == (settings.steps == 0 ? "steps" : "epochs")) continue;
    if (key.group != group) file += text(group.empty() ? "" : "\n", "# ", key.group, "\n");
    group = key.group;
    OptionValue value = key.get(settings);
    if (key.role == Role::kPath && !spelled(value).empty()) value = fs::absolute(spelled(value)).string();
    if (key.name == "out") value = std::string{"."};
    if (key.name == "fresh") value = false;  // Running the stored job file must continue the run.
    file += text(key.name, " = ", as_toml(value), "\n");
  }
  return file;
}

std::map<std::string, std::string> defining_settings(const Settings& settings) {
  std::map<std::string, std::string> defining;
  for (const Key& key : keys_of(settings)) {
    if (key.role == Role::kDefining || (key.role == Role::kDefiningExact && settings.exact)) {
      defining[key.name] = as_toml(key.get(settings));
    }
  }
  return defining;
}

}  // namespace lockstep
