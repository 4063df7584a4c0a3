#include "worker/agreement/job_config.h"

#include <cstdlib>
#include <iomanip>
#include <map>

#include "base/text.h"
#include "worker/agreement/agreement.h"
#include "worker/settings/job_file.h"

namespace lockstep {
namespace {

std::map<std::string, std::string> decode(const std::string& encoded) {
  std::map<std::string, std::string> values;
  std::istringstream in{encoded};
  for (std::string what, value; in >> std::quoted(what) >> std::quoted(value);) values[what] = value;
  return values;
}

}  // namespace

// Which keys there are follows from the first three, so those are compared before any other.
JobConfig terms_of(const Settings& settings) {
  const char* const remedy = "Give every worker the same job file and flags.";
  JobConfig terms{{"their release of Lockstep", LOCKSTEP_VERSION, "Run the same build everywhere."},
                  {"--model", settings.model, remedy},
                  {"--exact", settings.exact ? "on" : "off", remedy}};
  std::map<std::string, std::string> shared = defining_settings(settings);
  shared.erase("model");
  shared.erase("exact");
  shared.insert({{"epochs", text(settings.epochs)},
                 {"steps", text(settings.steps)},
                 {"micro-batch", text(settings.micro_batch)},
                 {"stop-at", text(settings.stop_at)},
                 {"eval-every", text(settings.eval_every)},
                 {"patience", text(settings.patience)},
                 {"check-replicas-every", text(settings.check_replicas_every)},
                 {"balance", text(std::boolalpha, settings.balance)},
                 {"bucket-size", text(settings.bucket_size)},
                 {"min-workers", text(settings.min_workers)},
                 {"transport", text(static_cast<int>(settings.transport))},
                 {"wire", text(static_cast<int>(settings.wire))},
                 {"sparse-scheme", text(static_cast<int>(settings.sparse_scheme))}});
  for (const auto& [key, value] : shared) terms.push_back({"--" + key, value, remedy});
  return terms;
}

void require_same_terms(HostValues& host, const JobConfig& mine) {
  if (group_by_value(host.all_gather(encode(mine))).size() == 1) return;
  for (const ConfigEntry& term : mine) require_alike(host, term.what, term.value, term.remedy);
}

std::string encode(const JobConfig& terms) {
  std::string encoded;
  for (const ConfigEntry& term : terms) encoded += text(std::quoted(term.what), std::quoted(term.value));
  return encoded;
}

void require_terms_of_job(const JobConfig& mine, const std::string& jobs) {
  std::map<std::string, std::string> theirs = decode(jobs);
  for (const ConfigEntry& term : mine) {
    if (theirs[term.what] == term.value) continue;
    throw InputError{text("this worker cannot join, as it and the job's workers differ in ", term.what, ": ",
                          term.value, " here; ", theirs[term.what], " there. ", term.remedy)};
  }
}

JobConfig switches_of(const Settings& settings) {
  return {{"TF32 is off", text(settings.tf32_is_named && !settings.tf32), ""},
          {"autotuning is off", text(settings.cudnn_autotune_is_named && !settings.cudnn_autotune), ""}};
}

void adopt_settings_of_job(Settings& settings, const std::string& jobs) {
  std::map<std::string, std::string> theirs = decode(jobs);
  settings.tf32_is_named |= theirs["TF32 is off"] == "1";
  settings.cudnn_autotune_is_named |= theirs["autotuning is off"] == "1";
  if (!settings.exact) return;
  constexpr int kDecimal = 10;
  if (settings.micro_batch == 0)
    settings.micro_batch = std::strtoll(theirs["--micro-batch"].c_str(), nullptr, kDecimal);
  if (settings.threads == 0) settings.threads = std::strtoll(theirs["--threads"].c_str(), nullptr, kDecimal);
}

}  // namespace lockstep
