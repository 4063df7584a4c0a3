// The flags by which the ranks of a `lockstep` command meet and connect, as a worker's do.
#pragma once

#include <CLI/CLI.hpp>
#include <map>

#include "coordinator/credential_flags.h"
#include "worker/settings/settings.h"

namespace lockstep {

template <class Value>
void add_choice(CLI::App& command, const std::string& flag, Value& value, const std::map<std::string, Value>& choices,
                const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  const auto choose = [&value, choices](const std::string& name) { value = choices.at(name); };
  command.add_option_function<std::string>(flag, choose, help)->check(CLI::IsMember(names));
}

inline void add_meeting_flags(CLI::App& command, Settings& settings) {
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
