#pragma once

#include <map>
#include <string>

#include "worker/settings/settings.h"

namespace lockstep {

// The settings in full, as a job file that gives them back.
std::string to_job_file(const Settings& settings);

// The settings that make a run what it is, as key and TOML value: all ranks must share them, and a run is continued
// only with the same. The rest (length, paths, transport, timeouts, memory and so on) may differ.
std::map<std::string, std::string> defining_settings(const Settings& settings);

}  // namespace lockstep
