#pragma once

#include <map>
#include <string>

#include "worker/settings/layers.h"
#include "worker/settings/settings.h"

namespace lockstep {

// Throws InputError, with file and line, if it is not TOML or not a flat list of keys.
Layer read_job_file(const std::filesystem::path& path);

// The settings in full, as a job file for the run's folder. It works from anywhere, and follows a copy of that folder.
std::string to_job_file(const Settings& settings);

// The settings that make a run what it is, as key and TOML value: all ranks must share them, and a run is continued
// only with the same. The rest (length, paths, transport, timeouts, memory and so on) may differ.
std::map<std::string, std::string> defining_settings(const Settings& settings);

}  // namespace lockstep
