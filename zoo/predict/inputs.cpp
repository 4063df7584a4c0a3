#include "zoo/predict/inputs.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/line_reader.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// `visited` keeps a link to a parent from being followed for ever.
void add_folder(const fs::path& folder, const PredictInfo& info, std::set<fs::path>& visited,
                std::vector<PredictInput>& to) {
  std::error_code ignored;
  if (!visited.insert(fs::canonical(folder, ignored)).second) return;
  FolderListing listing;
  try {
    listing = list_folder(folder);
  } catch (const InputError& fault) {
    to.push_back({folder, fault.what()});
  }
  for (const fs::path& file : listing.files) {
    if (std::ranges::count(info.extensions, lower_case(file.extension())) > 0) to.push_back({file});
  }
  for (const fs::path& below : listing.folders) add_folder(below, info, visited, to);
}

void add_input(const std::string& input, const PredictInfo& info, std::vector<PredictInput>& to) {
  if (info.extensions.empty() || !is_folder(input)) {
    to.push_back({input, info.extensions.empty() || is_present(input) ? "" : "there is no such file"});
    return;
  }
  const std::size_t before = to.size();
  std::set<fs::path> visited;
  add_folder(input, info, visited, to);
  if (to.size() == before) to.push_back({input, "the folder has no file that ends in " + joined(info.extensions)});
}

}  // namespace

std::vector<PredictInput> gather_inputs(const PredictRequest& request, const PredictInfo& info, Log& log) {
  std::vector<PredictInput> inputs;
  for (const std::string& input : request.inputs) add_input(input, info, inputs);
  if (!request.list.empty()) {
    LineReader lines{{request.list == "-" ? "/dev/stdin" : request.list, request.encoding}};
    while (const std::optional<std::string_view> line = lines.next()) {
      if (line->find_first_not_of(" \t") != std::string_view::npos) add_input(std::string{*line}, info, inputs);
    }
    lines.log_encoding(log);
  }
  if (inputs.empty()) throw InputError{text("there is no input. ", info.help)};
  return inputs;
}

}  // namespace lockstep
