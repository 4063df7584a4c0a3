#include "worker/agreement/job_config.h"

#include <cstdlib>
#include <map>

#include "base/text.h"
#include "worker/agreement/agreement.h"
#include "worker/agreement/string_lists.h"
#include "worker/settings/job_file.h"

namespace lockstep {
namespace {

std::string encode_config(const JobConfig& config) {
  std::vector<std::string> pairs;
  for (const ConfigEntry& entry : config) pairs.insert(pairs.end(), {entry.what, entry.value});
  return pack_strings(pairs);
}

std::map<std::string, std::string> decode_config(const std::string& encoded) {
  const std::vector<std::string> pairs = unpack_strings(encoded);
  std::map<std::string, std::string> values;
  for (std::size_t at = 0; at + 1 < pairs.size(); at += 2) values[pairs[at]] = pairs[at + 1];
  return values;
}

}  // namespace

// The first three entries decide which others there are, so they are compared first.
JobConfig config_of(const Settings& settings) {
  const char* const remedy = "Give every worker the same job file and flags.";
  JobConfig config{{"their release of Lockstep", LOCKSTEP_VERSION, "Run the same build everywhere."},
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
                 {"watch", settings.watch},
                 {"check-replicas-every", text(settings.check_replicas_every)},
                 {"balance", text(std::boolalpha, settings.balance)},
                 {"bucket-size", text(settings.bucket_size)},
                 {"min-workers", text(settings.min_workers)},
                 {"shard", kShardingNames.at(static_cast<std::size_t>(settings.shard))},
                 {"copies", text(settings.copies)},
                 {"transport", text(static_cast<int>(settings.transport))},
                 {"wire", text(static_cast<int>(settings.wire))},
                 {"sparse-wire", text(static_cast<int>(settings.sparse_wire))},
                 {"sparse-scheme", text(static_cast<int>(settings.sparse_scheme))}});
  for (const auto& [key, value] : shared) config.push_back({"--" + key, value, remedy});
  return config;
}

void require_same_config(HostValues& host, const JobConfig& mine) {
  if (group_by_value(host.all_gather(encode_config(mine))).size() == 1) return;
  for (const ConfigEntry& entry : mine) require_alike(host, entry.what, entry.value, entry.remedy);
}

std::string encode_config_message(const JobConfig& config, const InheritedSettings& inherited) {
  JobConfig all{{"micro_batch", text(inherited.micro_batch)},
                {"threads", text(inherited.threads)},
                {"tf32_is_off", text(inherited.tf32_is_off)},
                {"cudnn_autotune_is_off", text(inherited.cudnn_autotune_is_off)}};
  all.insert(all.end(), config.begin(), config.end());
  return encode_config(all);
}

InheritedSettings inherited_from_message(const std::string& encoded) {
  std::map<std::string, std::string> theirs = decode_config(encoded);
  const auto number = [&](const char* key) { return std::strtoll(theirs[key].c_str(), nullptr, /*base=*/10); };
  return {number("micro_batch"), number("threads"), number("tf32_is_off") != 0, number("cudnn_autotune_is_off") != 0};
}

void require_config_of_job(const JobConfig& mine, const std::string& encoded) {
  std::map<std::string, std::string> theirs = decode_config(encoded);
  for (const ConfigEntry& entry : mine) {
    if (theirs[entry.what] == entry.value) continue;
    throw InputError{text("this worker cannot join, as it and the job's workers differ in ", entry.what, ": ",
                          entry.value, " here; ", theirs[entry.what], " there. ", entry.remedy)};
  }
}

}  // namespace lockstep
