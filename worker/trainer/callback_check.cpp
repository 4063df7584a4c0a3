#include "worker/trainer/callback_check.h"

#include <sstream>

#include "base/text.h"
#include "worker/trainer/agreement.h"

namespace lockstep {

void CallbackCheck::before() { replica_.watch.mark(); }

// Numbers are all equal if their variance is zero, which every rank can tell from their sum and that of their squares.
CallbackCheck::Votes CallbackCheck::after() {
  constexpr std::size_t kHashes = 1 << 23;  // Small enough for the squares of 65,536 ranks.
  changed_ = replica_.watch.changed();
  if (replica_.script != nullptr) switches_ = replica_.script->switches();
  const auto hash = static_cast<std::int64_t>(std::hash<std::string>{}(switches_) % kHashes);
  return {std::ssize(changed_), hash, hash * hash};
}

void CallbackCheck::require_alike(const Votes& sums, HostValues& host, int ranks) const {
  const auto [changes, hashes, squares] = sums;
  const auto refuse = [&](const std::string& difference) {
    throw AgreedFailure{kExitBadInput,
                        text("after the callbacks of step ", replica_.counters.step, ", ", difference,
                             ". A callback must change the model and the optimizer alike on every rank.")};
  };
  if (hashes % ranks != 0 || squares != hashes / ranks * hashes) {
    const std::vector<Faction> factions = factions_of(host.all_gather("\n" + switches_ + "\n"));
    for (const Faction& faction : factions) {
      std::istringstream lines{faction.value};
      for (std::string line; lines >> std::ws && std::getline(lines, line);) {
        for (const Faction& other : factions) {
          if (other.value.find(text("\n", line, "\n")) != std::string::npos) continue;
          refuse(text(line, " on ", name_ranks(faction.ranks), ", but not on ", name_ranks(other.ranks)));
        }
      }
    }
  }
  if (changes == 0 || ranks == 1) return;

  std::set<std::size_t> numbers;
  std::istringstream words{joined(host.all_gather(joined(changed_, " ")), " ")};
  for (std::size_t number = 0; words >> number;) numbers.insert(number);
  std::vector<NamedTensor> tensors;
  tensors.reserve(numbers.size());
  for (const std::size_t number : numbers) tensors.push_back(replica_.watch.tensor(number));
  const std::string difference = first_difference(tensors, host, replica_.compute.kernels());
  if (!difference.empty()) refuse(difference);
}

}  // namespace lockstep
