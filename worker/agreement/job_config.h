// What all workers of a job must have in common. A group compares it as it forms. A worker that joins later compares it
// alone first, so that one which differs is refused without interrupting the others.
#pragma once

#include "collectives/host_values.h"
#include "worker/settings/resolve.h"

namespace lockstep {

struct ConfigEntry {
  std::string what;
  std::string value;
  std::string remedy;
};
using JobConfig = std::vector<ConfigEntry>;

// The release, the settings that define the run, and those that decide which collective comes next.
JobConfig config_of(const Settings& settings);

// Collective. Throws AgreedFailure, which names the first entry that differs and the ranks on each side.
void require_same_config(HostValues& host, const JobConfig& mine);

// The config as the coordinator passes it to a joining worker, with the settings that such a worker inherits.
std::string encode_config_message(const JobConfig& config, const InheritedSettings& inherited);

// These read that message. They throw InputError, the second also if an entry differs from the job's.
InheritedSettings inherited_from_message(const std::string& encoded);
void require_config_of_job(const JobConfig& mine, const std::string& encoded);

}  // namespace lockstep
