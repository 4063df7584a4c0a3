#include "worker/trainer/agreement.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep {

std::vector<Faction> factions_of(const std::vector<std::string>& by_rank) {
  std::vector<Faction> factions;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const auto known = std::ranges::find(factions, by_rank[rank], &Faction::value);
    (known != factions.end() ? *known : factions.emplace_back(Faction{by_rank[rank], {}})).ranks.push_back(rank);
  }
  std::ranges::stable_sort(factions, std::greater{}, [](const Faction& faction) { return faction.ranks.size(); });
  return factions;
}

std::string odd_ones_out(const std::vector<Faction>& factions) {
  std::vector<int> odd_ones;
  for (const Faction& faction : std::span{factions}.subspan(1)) {
    odd_ones.insert(odd_ones.end(), faction.ranks.begin(), faction.ranks.end());
  }
  std::ranges::sort(odd_ones);
  return text(name_ranks(odd_ones), " differs from that on ", name_ranks(factions.front().ranks));
}

void agree_on(HostValues& host, const std::optional<Problem>& mine) {
  const std::vector<Faction> factions =
      factions_of(host.all_gather(mine ? static_cast<char>(mine->status) + mine->message : ""));
  std::vector<std::string> lines;
  ExitStatus status = kExitFailed;
  bool traceback_shown = false;
  for (const Faction& faction : factions) {
    if (faction.value.empty()) continue;
    if (faction.value.front() == kExitBadInput) status = kExitBadInput;
    // A message of several lines is a traceback. One is shown whole, and of any other its last line.
    std::string message = faction.value.substr(1);
    const std::size_t last_break = message.rfind('\n');
    const bool traceback = last_break != std::string::npos;
    if (traceback && std::exchange(traceback_shown, true)) message.erase(0, last_break + 1);
    lines.push_back(text(factions.size() > 1 || traceback ? name_ranks(faction.ranks) + ": " : "", message));
  }
  if (!lines.empty()) throw AgreedFailure{status, joined(lines, "\n")};
}

void require_alike(HostValues& host, const std::string& what, const std::string& mine, const std::string& remedy) {
  const std::vector<Faction> factions = factions_of(host.all_gather(mine));
  if (factions.size() == 1) return;
  std::vector<std::string> sides;
  sides.reserve(factions.size());
  for (const Faction& faction : factions) sides.push_back(text(faction.value, " on ", name_ranks(faction.ranks)));
  throw AgreedFailure{kExitBadInput, text("the workers differ in ", what, ": ", joined(sides, "; "), ". ", remedy)};
}

}  // namespace lockstep
