// What all workers of a job must have alike. A group compares them as it forms; a newcomer does so alone, beforehand,
// so that one which differs is turned away without disturbing the rest.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "collectives/host_values.h"
#include "worker/settings/settings.h"

namespace lockstep {

struct ConfigEntry {
  std::string what;
  std::string value;
  std::string remedy;
};
using JobConfig = std::vector<ConfigEntry>;

// The release, the defining settings, and the others that decide which collective comes next.
JobConfig terms_of(const Settings& settings);

// Collective. Throws AgreedFailure, which names the first term that differs and the ranks on each side.
void require_same_terms(HostValues& host, const JobConfig& mine);

std::string encode(const JobConfig& terms);

// Throws InputError if a term differs from the job's.
void require_terms_of_job(const JobConfig& mine, const std::string& jobs);

// What a joiner takes over from the job, and is not compared in.
JobConfig switches_of(const Settings& settings);

// Fills in what is left to be chosen: those switches, and the micro-batch and threads of an exact run.
void adopt_settings_of_job(Settings& settings, const std::string& jobs);

}  // namespace lockstep
