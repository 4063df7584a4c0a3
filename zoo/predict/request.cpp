#include "zoo/predict/request.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <iomanip>
#include <set>

#include "base/text.h"
#include "worker/settings/keys.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

using Models = std::map<std::string, PredictInfo>;

std::vector<Key> keys_of(const PredictInfo& info) { return model_keys({.options = info.options}); }

std::string help_on(const Models& models) {
  std::string help = "Models, and their own flags:";
  for (const auto& [name, info] : models) {
    help += text("\n  ", name, ": ", info.help);
    for (const Key& key : keys_of(info)) {
      const bool is_switch = key.placeholder.empty();
      help += text("\n    ", std::left, std::setw(24), text("--", key.name, " ", key.placeholder, " "), key.help,
                   is_switch ? "" : text(" [", spelled(key.get({})), "]"));
    }
  }
  return help;
}

// Returns the flags' names. The flags are hidden from CLI11's help, which could not show each model's default.
std::set<std::string> declare_model_flags(CLI::App& app, const Models& models) {
  std::set<std::string> names;
  for (const auto& [model, info] : models) {
    for (const Key& key : keys_of(info)) {
      if (!names.insert(key.name).second) continue;
      (key.placeholder.empty() ? app.add_flag("--" + key.name) : app.add_option("--" + key.name))->group("");
    }
  }
  return names;
}

[[noreturn]] void refuse_flag(const std::string& word, CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  const std::string flag = word.substr(0, word.find('='));
  const std::string guess = nearest(flag, names);
  throw InputError{text("unknown flag ", in_quotes(flag),
                        guess.empty() ? "; see lockstep predict --help. Put -- before inputs that start with a dash"
                                      : text("; did you mean ", guess, "?"))};
}

}  // namespace

PredictRequest parse_request(std::span<const std::string> arguments, const Models& models) {
  PredictRequest request;
  std::string device = "auto";
  CLI::App app{"Applies the model in a run's folder to each input.", "lockstep predict"};
  app.add_option("RUN", request.run, "The folder that --out named")->type_name("");
  app.add_option("INPUT", "Files, folders or text, as the model needs")->expected(0, -1);
  app.add_option("--list", request.list, "More inputs, one a line; - is standard input")->type_name("FILE");
  app.add_option("--encoding", request.encoding, "The encoding of that list")->type_name("NAME");
  app.add_option("--vectors", request.vectors, "Take no input, and write two-tower's user and item vectors there")
      ->type_name("FOLDER");
  app.add_flag("--json", request.json, "Print a JSON object for each input");
  app.add_option("-o,--output", request.output, "The file for the results; for audio, a file or a folder")
      ->type_name("PATH");
  app.add_option("--weights", request.weights, "The best checkpoint's, or a file's, in place of the run's last")
      ->type_name("best|FILE");
  app.add_option("--device", device, "Where to compute")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}))
      ->option_text("auto|cpu|cuda");
  app.add_option("--threads", request.threads, "Compute threads (default: one a core)")
      ->check(CLI::Range(1, 4096))
      ->option_text("N");
  const std::set<std::string> model_flags = declare_model_flags(app, models);
  app.footer(help_on(models));
  const auto divider = std::ranges::find(arguments, "--");
  if (std::any_of(arguments.begin(), divider,
                  [](const std::string& word) { return word == "--help" || word == "-h"; })) {
    return {.help = app.help()};
  }

  // Inputs are taken as extras, since CLI11 would read a positional argument such as "[a, b]" as a list.
  app.remove_option(app.get_option("INPUT"));
  app.allow_extras();
  try {
    // CLI11 wants them reversed.
    app.parse(std::vector<std::string>{std::make_reverse_iterator(divider), arguments.rend()});
  } catch (const CLI::Error& error) {
    throw InputError{text(error.what(), ". See lockstep predict --help.")};
  }
  request.inputs = app.remaining();
  for (const std::string& input : request.inputs) {
    if (input.starts_with('-')) refuse_flag(input, app);
  }
  if (divider != arguments.end()) request.inputs.insert(request.inputs.end(), divider + 1, arguments.end());
  if (request.run.empty()) throw InputError{"name a run's folder and the inputs: lockstep predict RUN INPUT..."};

  if (!request.vectors.empty() && (!request.inputs.empty() || !request.list.empty() || !request.output.empty())) {
    throw InputError{"--vectors writes all vectors into its own folder, so it takes no input and no --output"};
  }
  if (device != "auto") request.device = device == "cpu" ? DeviceChoice::kCpu : DeviceChoice::kCuda;
  for (const std::string& name : model_flags) {
    const std::vector<std::string>& values = app.get_option("--" + name)->results();
    if (!values.empty()) request.model_flags[name] = values.back();
  }
  return request;
}

PredictOptions options_for(const std::string& model, const PredictInfo& info, const PredictRequest& request) {
  const std::vector<Key> keys = keys_of(info);
  Settings given;
  for (const auto& [name, value] : request.model_flags) {
    const auto key = std::ranges::find(keys, name, &Key::name);
    if (key == keys.end()) {
      throw InputError{text("--", name, " does not apply to ", model, ". See lockstep predict --help.")};
    }
    try {
      key->set(given, value);
    } catch (const InputError& clause) {
      throw InputError{text("--", name, " ", clause.what())};
    }
  }
  PredictOptions options;
  for (const Key& key : keys) options.values[key.name] = key.get(given);
  return options;
}

}  // namespace lockstep
