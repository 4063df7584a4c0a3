#include "worker/trainer/callback_check.h"

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "worker/agreement/agreement.h"
#include "worker/agreement/string_lists.h"
#include "worker/state/replica_check.h"

namespace lockstep {
namespace {

std::set<std::string> switches_of(Script* script) {
  std::set<std::string> lines;
  std::istringstream in{script != nullptr ? script->switches() : ""};
  for (std::string line; in >> std::ws && std::getline(in, line);) lines.insert(line);
  return lines;
}

}  // namespace

void CallbackCheck::before() {
  replica_.watch.changed();  // Discards earlier changes.
  switches_ = switches_of(replica_.interfaces.script);
}

// The ranks' hashes are equal if their variance is zero, which shows in the sums of the hashes and of their squares.
CallbackCheck::Votes CallbackCheck::after() {
  constexpr std::size_t kHashes = 1 << 23;  // Small enough that the squares of 65,536 ranks cannot overflow.
  changed_ = replica_.watch.changed();
  for (std::size_t index = 0; index < replica_.watch.size(); ++index) {
    if (std::ranges::binary_search(changed_, index) || replica_.watch.has_alias(index))
      replica_.follow_write(replica_.watch.tensor(index).tensor);
  }
  const std::set<std::string> before = std::exchange(switches_, switches_of(replica_.interfaces.script));
  switched_.clear();
  std::ranges::set_symmetric_difference(before, switches_, std::back_inserter(switched_));
  const auto hash = static_cast<std::int64_t>(std::hash<std::string>{}(joined(switched_, "\n")) % kHashes);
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
    std::set<std::string> lines;
    for (const auto& theirs : all_gather_strings(host, switched_)) lines.insert(theirs.begin(), theirs.end());
    for (const std::string& line : lines) {
      std::vector<RankGroup> sides = group_by_value(host.all_gather(switches_.contains(line) ? "has it" : ""));
      if (sides.size() == 1) continue;
      if (sides[0].value.empty()) std::swap(sides[0], sides[1]);
      refuse(text(line, " on ", name_ranks(sides[0].ranks), ", but not on ", name_ranks(sides[1].ranks)));
    }
  }
  if (changes == 0 || ranks == 1) return;

  std::vector<std::int64_t> changed_by(replica_.watch.size());  // How many ranks changed each tensor.
  for (const std::size_t index : changed_) changed_by[index] = 1;
  host.sum(changed_by);
  std::vector<NamedTensor> tensors;
  for (std::size_t index = 0; index < changed_by.size(); ++index) {
    if (changed_by[index] > 0) tensors.push_back(replica_.watch.tensor(index));
  }
  const std::string difference = first_difference(tensors, host, replica_.compute.kernels());
  if (!difference.empty()) refuse(difference);
}

}  // namespace lockstep
