#include "worker/trainer/loss_parts.h"

#include "worker/agreement/string_lists.h"

namespace lockstep {

std::map<std::string, double> mean_loss_parts(const LossParts& mine, HostValues& host) {
  struct Numbers {
    std::size_t micro_batch = 0;
    Tally tally;
  };
  std::vector<std::string> pairs;
  for (const auto& [micro_batch, parts] : mine) {
    for (const auto& [name, total, weight] : parts) {
      const Numbers numbers{micro_batch, {total.item<double>(), weight.item<double>()}};
      pairs.insert(pairs.end(), {name, std::string{reinterpret_cast<const char*>(&numbers), sizeof numbers}});
    }
  }
  std::map<std::string, std::map<std::size_t, Tally>> by_name;
  for (const std::vector<std::string>& theirs : all_gather_strings(host, pairs)) {
    for (std::size_t at = 0; at + 1 < theirs.size(); at += 2) {
      Numbers numbers;
      theirs[at + 1].copy(reinterpret_cast<char*>(&numbers), sizeof numbers);
      if (numbers.tally.weight != 0) by_name[theirs[at]][numbers.micro_batch] = numbers.tally;
    }
  }
  std::map<std::string, double> means;
  for (const auto& [name, tallies] : by_name) {
    Tally all;
    for (const auto& [micro_batch, tally] : tallies) all = {all.sum + tally.sum, all.weight + tally.weight};
    means[name] = all.sum / all.weight;
  }
  return means;
}

}  // namespace lockstep
