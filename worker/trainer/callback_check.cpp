#include "worker/trainer/callback_check.h"

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "worker/agreement/agreement.h"

namespace lockstep {

namespace {

std::set<std::string> lines_of(const std::string& all) {
  std::set<std::string> lines;
  std::istringstream in{all};
  for (std::string line; in >> std::ws && std::getline(in, line);) lines.insert(line);
  return lines;
}

std::set<std::string> switches_of(Script* script) { return lines_of(script != nullptr ? script->switches() : ""); }

}  // namespace

void CallbackCheck::before() {
  replica_.watch.mark();
  switches_ = switches_of(replica_.interfaces.script);
}

// Numbers are all equal if their variance is zero, which every rank can tell from their sum and that of their squares.
CallbackCheck::Votes CallbackCheck::after() {
  constexpr std::size_t kHashes = 1 << 23;  // Small enough for the squares of 65,536 ranks.
  changed_ = replica_.watch.changed();
  const std::set<std::string> before = std::exchange(switches_, switches_of(replica_.interfaces.script));
  std::vector<std::string> lines;
  std::ranges::set_symmetric_difference(before, switches_, std::back_inserter(lines));
  switched_ = joined(lines, "\n");
  const auto hash = static_cast<std::int64_t>(std::hash<std::string>{}(switched_) % kHashes);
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
    for (const std::string& line : lines_of(joined(host.all_gather(switched_), "\n"))) {
      std::vector<RankGroup> sides = group_by_value(host.all_gather(switches_.contains(line) ? "has it" : ""));
      if (sides.size() == 1) continue;
      if (sides[0].value.empty()) std::swap(sides[0], sides[1]);
      refuse(text(line, " on ", name_ranks(sides[0].ranks), ", but not on ", name_ranks(sides[1].ranks)));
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
