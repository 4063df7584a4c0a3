#include "worker/state/handover.h"

#include <algorithm>

namespace lockstep {

Handover plan_handover(std::span<const StateVersion> by_rank) {
  const auto furthest = std::ranges::max_element(by_rank);
  Handover handover{.from_folder = furthest->whole == 0};
  if (!handover.from_folder) handover.giver = static_cast<int>(furthest - by_rank.begin());

  std::vector<int> takers;
  std::optional<int> spare;
  const bool only_copy = std::ranges::count(by_rank, *furthest) == 1;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (rank == handover.giver || (!handover.from_folder && by_rank[rank] == *furthest)) continue;
    if (only_copy && !spare && by_rank[rank].whole != 0) {
      spare = rank;
    } else {
      takers.push_back(rank);
    }
  }
  if (!takers.empty()) handover.rounds.push_back(takers);
  if (spare) handover.rounds.push_back({*spare});
  return handover;
}

}  // namespace lockstep
