#include "worker/agreement/agreement.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep {

std::vector<RankGroup> group_by_value(const std::vector<std::string>& by_rank) {
  std::vector<RankGroup> groups;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const auto known = std::ranges::find(groups, by_rank[rank], &RankGroup::value);
    (known != groups.end() ? *known : groups.emplace_back(RankGroup{by_rank[rank], {}})).ranks.push_back(rank);
  }
  std::ranges::stable_sort(groups, std::greater{}, [](const RankGroup& group) { return group.ranks.size(); });
  return groups;
}

std::string odd_ones_out(const std::vector<RankGroup>& groups) {
  std::vector<int> odd_ones;
  for (const RankGroup& group : std::span{groups}.subspan(1)) {
    odd_ones.insert(odd_ones.end(), group.ranks.begin(), group.ranks.end());
  }
  std::ranges::sort(odd_ones);
  return text(name_ranks(odd_ones), " differs from that on ", name_ranks(groups.front().ranks));
}

void agree_on(HostValues& host, const std::optional<Problem>& mine) {
  const std::vector<RankGroup> groups =
      group_by_value(host.all_gather(mine ? static_cast<char>(mine->status) + mine->message : ""));
  std::vector<std::string> lines;
  ExitStatus status = kExitFailed;
  bool traceback_shown = false;
  for (const RankGroup& group : groups) {
    if (group.value.empty()) continue;
    if (group.value.front() == kExitBadInput) status = kExitBadInput;
    if (group.value.front() == kExitStopped && status != kExitBadInput) status = kExitStopped;
    // A message of several lines is a traceback. The first is shown whole, and only the last line of others.
    std::string message = group.value.substr(1);
    const std::size_t last_break = message.rfind('\n');
    const bool traceback = last_break != std::string::npos;
    if (traceback && std::exchange(traceback_shown, true)) message.erase(0, last_break + 1);
    lines.push_back(text(groups.size() > 1 || traceback ? name_ranks(group.ranks) + ": " : "", message));
  }
  if (!lines.empty()) throw AgreedFailure{status, joined(lines, "\n")};
}

void require_alike(HostValues& host, const std::string& what, const std::string& mine, const std::string& remedy) {
  const std::vector<RankGroup> groups = group_by_value(host.all_gather(mine));
  if (groups.size() == 1) return;
  std::vector<std::string> sides;
  sides.reserve(groups.size());
  for (const RankGroup& group : groups) sides.push_back(text(group.value, " on ", name_ranks(group.ranks)));
  throw AgreedFailure{kExitBadInput, text("the workers differ in ", what, ": ", joined(sides, "; "), ". ", remedy)};
}

}  // namespace lockstep
