// Puts a diagnosis into words, with the setting to change.
#pragma once

#include "collectives/link.h"
#include "coordinator/status/findings.h"
#include "worker/settings/settings.h"
#include "worker/status/diagnosis.h"

namespace lockstep::status {

struct JobInfo {
  Settings settings;
  bool on_gpus = false;
  std::string transport;
  std::vector<std::string> hosts;  // By rank.
  std::string nccl_network;        // As NCCL names it. Empty if unknown.
  Link link;
  std::vector<double> link_speeds;  // From each rank to the next, in bytes a second. Empty until measured.
  std::vector<TableUse> tables;
  std::int64_t evaluations = 0;
};

Verdict verdict_on(const Window& window, const Diagnosis& diagnosis, const JobInfo& job);

}  // namespace lockstep::status
