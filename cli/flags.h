// What the subcommands of `lockstep` share in reading their arguments.
#pragma once

#include <CLI/CLI.hpp>
#include <map>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/credential_flags.h"
#include "worker/settings/settings.h"

namespace lockstep {

// Returns false if the arguments ask for --help. Throws InputError.
inline bool parse_arguments(CLI::App& app, std::span<const std::string> arguments) {
  try {
    app.parse(std::vector<std::string>{arguments.rbegin(), arguments.rend()});  // CLI11 takes them last first.
  } catch (const CLI::Success&) {
    return false;
  } catch (const CLI::ParseError& error) {
    throw InputError{text(error.what(), ". See ", app.get_name(), " --help.")};
  }
  return true;
}

template <class Value>
void add_choice(CLI::App& command, const std::string& flag, Value& value, const std::map<std::string, Value>& choices,
                const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  const auto choose = [&value, choices](const std::string& name) { value = choices.at(name); };
  command.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(names));
}

// The flags by which the ranks of a command find each other and connect. A worker has the same.
inline void add_connection_flags(CLI::App& command, Settings& settings) {
  using enum TransportChoice;
  add_choice(command, "--transport", settings.transport,
             {{"auto", kAuto}, {"nccl", kNccl}, {"shm", kShm}, {"tcp", kTcp}, {"mpi", kMpi}}, "How the bytes travel");
  add_choice(command, "--device", settings.device,
             {{"auto", DeviceChoice::kAuto}, {"cpu", DeviceChoice::kCpu}, {"cuda", DeviceChoice::kCuda}},
             "Where the data lies");
  command.add_option("--coordinator", settings.coordinator, "Join the job that this coordinator keeps")
      ->type_name("HOST:PORT");
  add_credential_flags(command, settings);
  command.add_flag("--verbose", settings.verbose, "Say how the ranks connect");
}

}  // namespace lockstep
