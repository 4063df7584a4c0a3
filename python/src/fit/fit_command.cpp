#include "python/src/fit/fit_command.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "worker/settings/flags.h"
#include "worker/settings/job_file.h"
#include "worker/settings/keys.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

// Refuses a setting that would have no effect. Its default value is accepted, since a run's job.toml lists every key.
void refuse_changed(std::span<const std::string_view> names, const Settings& settings, const Settings& defaults,
                    std::string_view why) {
  for (const Key& key : common_keys()) {
    if (std::ranges::count(names, key.name) > 0 && key.get(settings) != key.get(defaults)) {
      throw InputError{text(in_quotes(key.name), " has no effect, as ", why)};
    }
  }
}

}  // namespace

Command read_fit_command(const FitRequest& request, std::span<const ModelInfo> models) {
  Flags flags = parse_flags(request.arguments, models);
  if (flags.version) return parse_command_line(request.arguments, models);

  std::vector<Layer> layers(1);
  for (const auto& [key, value] : request.keywords) {
    layers.front().assignments.push_back({with_dashes(key), value, "lockstep.fit"});
  }
  if (flags.help) return {.printout = help_text(models, apply_layers(layers, models).settings)};
  if (flags.job_file) layers.push_back(read_job_file(*flags.job_file));
  layers.push_back(std::move(flags.layer));
  LayeredSettings layered = apply_layers(layers, models);
  settle_combinations(layered);

  constexpr auto kDataKeys = std::to_array<std::string_view>({"data", "eval-data"});
  constexpr auto kOptimizerKeys = std::to_array<std::string_view>(
      {"optimizer", "lr", "schedule", "warmup", "decay-every", "decay-factor", "decay-share"});
  constexpr auto kKeysOfTablesToo = std::to_array<std::string_view>({"momentum", "beta2", "epsilon", "weight-decay"});
  const Settings& defaults = models.front().defaults;
  refuse_changed(kDataKeys, layered.settings, defaults, "the script passes its own data sets to lockstep.fit");
  if (request.own_optimizer) {
    constexpr std::string_view kWhy = "the script brings its own optimizer. Set it on that, or on a scheduler.";
    refuse_changed(kOptimizerKeys, layered.settings, defaults, kWhy);
    if (!request.has_tables) refuse_changed(kKeysOfTablesToo, layered.settings, defaults, kWhy);
  }
  return {.settings = std::move(layered.settings)};
}

}  // namespace lockstep
