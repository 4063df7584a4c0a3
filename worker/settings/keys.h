// The one table of settings. Flags, the job file, --help and the comparison of runs are all derived from it.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "worker/settings/settings.h"

namespace lockstep {

enum class Role : std::uint8_t {
  kFree,           // May change when a run is continued.
  kPath,           // Free, and relative to the job file that gives it.
  kDefining,       // Changes what is computed.
  kDefiningExact,  // Changes only the rounding, so it defines a run under --exact alone.
};

struct Key {
  std::string name;
  std::string group;
  std::string help;
  Role role = Role::kFree;
  std::string placeholder;                               // What --help shows after the flag. Empty for a switch.
  std::function<void(Settings&, std::string_view)> set;  // Throws as the readers of values.h do.
  std::function<OptionValue(const Settings&)> get;
};

std::vector<Key> common_keys();
std::vector<Key> model_keys(const ModelInfo& model);
// Each name once. A model's option hides a common key, which may have been added after that model was written.
std::vector<Key> all_keys(std::span<const ModelInfo> models);

// The value as a user would type it after a flag.
std::string spelled(const OptionValue& value);

}  // namespace lockstep
