#include "worker/settings/flags.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/settings/keys.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

void declare(CLI::App& app, const std::vector<Key>& keys) {
  app.set_help_flag();
  app.add_flag("-h,--help")->description("Print this, with the defaults of the model that --model names");
  app.add_flag("--version")->description("Print the version");
  for (const Key& key : keys) {
    const std::string flag = "--" + key.name;
    CLI::Option* option = key.placeholder.empty() ? app.add_flag(text(flag, ",!--no-", key.name))
                                                  : app.add_option(flag)->type_name(key.placeholder);
    option->description(key.help)->group(key.group)->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

// CLI11 takes its arguments last first, and would read "--init=" as wanting the next one for its value.
std::vector<std::string> for_cli11(std::span<const std::string> arguments) {
  std::vector<std::string> prepared;
  for (const std::string& argument : arguments) {
    const std::size_t equals = std::min(argument.find('='), argument.size());
    if (!argument.starts_with("--")) {
      prepared.push_back(argument);
    } else if (equals + 1 == argument.size()) {
      prepared.insert(prepared.end(), {with_dashes(argument.substr(0, equals)), ""});
    } else {
      prepared.push_back(with_dashes(argument.substr(0, equals)) + argument.substr(equals));
    }
  }
  std::ranges::reverse(prepared);
  return prepared;
}

std::optional<std::string> job_file_among(const std::vector<std::string>& rest, std::span<const ModelInfo> models) {
  for (const std::string& word : rest) {
    if (word.starts_with('-')) refuse_unknown({.key = word.substr(0, word.find('='))}, models);
    if (word == "true" || word == "false") {
      throw InputError{text(in_quotes(word), " stands alone: a switch takes no value, so write --exact or --no-exact")};
    }
  }
  if (rest.size() > 1) {
    throw InputError{text("only one job file can be given, and both ", in_quotes(rest[0]), " and ", in_quotes(rest[1]),
                          " follow no flag")};
  }
  return rest.empty() ? std::nullopt : std::optional{rest.front()};
}

// CLI11's own formatter shows a switch as "--exact,--no-exact{false}", and a value that may be repeated with dots.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return "Usage: worker [JOB.toml] [FLAG...]\n";
  }
  std::string make_option_name(const CLI::Option* option, bool /*positional*/) const override {
    return "--" + joined(option->get_lnames(), ", --");
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_expected_min() == 0 ? "" : " " + option->get_type_name();
  }
};

}  // namespace

Flags parse_flags(std::span<const std::string> arguments, std::span<const ModelInfo> models) {
  const std::vector<Key> keys = all_keys(models);
  CLI::App app;
  app.allow_extras();
  declare(app, keys);
  try {
    app.parse(for_cli11(arguments));
  } catch (const CLI::ArgumentMismatch&) {
    throw InputError{text(in_quotes(arguments.back()), " needs a value")};
  } catch (const CLI::Error& problem) {
    throw InputError{problem.what()};
  }

  Flags flags{.help = app.count("--help") > 0, .version = app.count("--version") > 0};
  for (const Key& key : keys) {
    const std::vector<std::string>& values = app.get_option("--" + key.name)->results();
    if (values.empty()) continue;
    if (values.back().starts_with("--")) {
      throw InputError{text("--", key.name, " needs a value before ", in_quotes(values.back()))};
    }
    // CLI11 gives a number for a negated switch with a value of its own.
    const bool negated = key.placeholder.empty() && values.back() == "-1";
    flags.layer.assignments.push_back({key.name, negated ? "false" : values.back()});
  }
  std::vector<std::string> rest = app.remaining();
  std::erase(rest, "--");
  flags.job_file = job_file_among(rest, models);
  return flags;
}

std::string help_text(std::span<const ModelInfo> models, const Settings& defaults) {
  std::vector<Key> keys = all_keys(models);
  for (Key& key : keys) {
    const std::string value = spelled(key.get(defaults));
    const bool unused_length = key.name == (defaults.steps == 0 ? "steps" : "epochs");
    if (!value.empty() && !unused_length) key.help += text(" [", value, "]");
  }
  CLI::App app{
      "Trains a model, alone or as one of the workers that a launcher starts.\n"
      "Each flag is also a key of the job file (./lockstep.toml if none is named), and the flag wins.\n"};
  app.formatter(std::make_shared<HelpFormatter>());
  app.get_formatter()->column_width(34);
  declare(app, keys);
  std::string footer = text("Models (the defaults in brackets are ", defaults.model, "'s):");
  for (const ModelInfo& model : models) footer += text("\n  ", model.name, ": ", model.summary);
  app.footer(footer);
  return app.help();
}

}  // namespace lockstep
