#include "worker/settings/command_line.h"

#include "worker/files/folder.h"
#include "worker/settings/flags.h"
#include "worker/settings/job_file.h"

namespace lockstep {

Command parse_command_line(std::span<const std::string> arguments, std::span<const ModelInfo> models) {
  constexpr const char* kDefaultJobFile = "lockstep.toml";

  Flags flags = parse_flags(arguments, models);
  if (flags.version) return {.printout = "Lockstep " LOCKSTEP_VERSION "\n"};
  if (flags.help) {
    std::erase_if(flags.layer.assignments, [](const Assignment& given) { return given.key != "model"; });
    return {.printout = help_text(models, apply_layers({&flags.layer, 1}, models).settings)};
  }

  std::vector<Layer> layers;
  if (!flags.job_file && is_present(kDefaultJobFile)) flags.job_file = kDefaultJobFile;
  if (flags.job_file) layers.push_back(read_job_file(*flags.job_file));
  layers.push_back(std::move(flags.layer));
  LayeredSettings layered = apply_layers(layers, models);
  settle_combinations(layered);

  Command command{.settings = std::move(layered.settings), .job_file = flags.job_file.value_or("")};
  for (const auto& [key, assignment] : layered.given) command.given.insert(key);
  return command;
}

}  // namespace lockstep
