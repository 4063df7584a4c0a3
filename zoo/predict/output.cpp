#include "zoo/predict/output.h"

#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

// Replaces control characters, so that a user's text cannot start a column or a line, or control the terminal.
std::string as_cell(std::string cell) {
  for (char& letter : cell) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '\x7f') letter = ' ';
  }
  return cell;
}

std::string as_line(const Json& object) {
  return object.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

std::string as_text(const std::string& input, const Prediction& prediction, const std::string& file) {
  const std::string start = as_cell(input) + "\t";
  std::string lines;
  for (const Candidate& each : prediction.top) {
    lines += text(start, as_cell(each.name), "\t", std::setprecision(4), each.probability,
                  each.label.empty() ? "" : "\t", as_cell(each.label), "\n");
  }
  if (prediction.text) lines += text(start, as_cell(*prediction.text), "\n");
  if (!file.empty()) lines += text(start, as_cell(file), "\n");
  return lines;
}

std::string as_json(const std::string& input, const Prediction& prediction, const std::string& file) {
  Json object{{"input", input}};
  if (!prediction.text && file.empty()) object["top"] = Json::array();
  for (const Candidate& each : prediction.top) {
    Json candidate{{"name", each.name}, {"probability", each.probability}};
    if (!each.label.empty()) candidate["label"] = each.label;
    object["top"].push_back(std::move(candidate));
  }
  if (prediction.text) object["text"] = *prediction.text;
  if (!file.empty()) object["file"] = file;
  for (const auto& [name, figure] : prediction.figures) object[name] = figure;
  return as_line(object);
}

void refuse_to_replace_an_input(const PredictRequest& request, std::span<const PredictInput> files) {
  std::error_code ignored;
  bool same = fs::equivalent(request.output, request.list, ignored);
  for (const PredictInput& input : files) same = same || fs::equivalent(request.output, input.value, ignored);
  if (same) throw InputError{text("--output ", named(request.output), " is also an input; choose another name")};
}

}  // namespace

PredictOutput::PredictOutput(const PredictRequest& request, const PredictInfo& info,
                             std::span<const PredictInput> inputs, Log& log)
    : json_(request.json), extension_(info.output_extension), path_(request.output), log_(log) {
  if (path_.empty()) return;
  refuse_to_replace_an_input(request, info.extensions.empty() ? inputs.first(0) : inputs);
  one_file_ = !extension_.empty() && path_.has_extension() && !is_folder(path_);
  if (one_file_ && lower_case(path_.extension()) != extension_) {
    throw InputError{text("--output ", named(path_), " must end in ", extension_, ", or in / for a folder")};
  }
  if (one_file_ && inputs.size() > 1) {
    throw InputError{text("--output names one file, and there are ", inputs.size(), " inputs; name a folder")};
  }
  try {
    make_folder(extension_.empty() || one_file_ ? folder_of(path_) : path_);
  } catch (const std::system_error& problem) {
    throw InputError{text(problem.what(), "; check --output")};
  }
  if (!extension_.empty()) return;
  lines_.open(path_);
  if (!lines_) {
    const std::string cause = std::generic_category().message(errno);
    throw InputError{text("cannot write ", named(path_), ": ", cause, "; check --output")};
  }
}

// Output files are named by the input's number. An existing file is replaced only if --output names it.
fs::path PredictOutput::next_file() const {
  if (one_file_) return path_;
  const std::string stem = text(std::setfill('0'), std::setw(4), written_ + 1);
  fs::path file = path_ / (stem + extension_);
  for (int copy = 2; is_present(file); ++copy) file = path_ / text(stem, "-", copy, extension_);
  return file;
}

void PredictOutput::write(const std::string& input, const Prediction& prediction) {
  for (const std::string& warning : prediction.warnings) log_.warn(text(in_quotes(input), ": ", warning));
  const std::string file = extension_.empty() ? "" : next_file();
  if (!file.empty()) write_atomically(file, prediction.file_contents);
  put(json_ ? as_json(input, prediction, file) : as_text(input, prediction, file));
}

void PredictOutput::write_failure(const std::string& input, const std::string& why) {
  ++failures_;
  log_.error(why.starts_with(in_quotes(input)) ? why : text(in_quotes(input), ": ", why));
  put(json_ ? as_line({{"input", input}, {"error", why}}) : "");
}

void PredictOutput::put(const std::string& lines) {
  ++written_;
  std::ostream& out = lines_.is_open() ? lines_ : std::cout;
  if (out << lines << std::flush) return;
  const int cause = errno;
  throw std::system_error{cause, std::generic_category(),
                          "cannot write to " + (lines_.is_open() ? named(path_) : "standard output")};
}

}  // namespace lockstep
