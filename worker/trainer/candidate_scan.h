// Takes the evaluated batches of a Ranking task past all of its candidates.
#pragma once

#include "worker/task/ranking.h"
#include "worker/trainer/group.h"

namespace lockstep {

// Collective. Adds every block of candidates to each of `scores`. False if a rank asked to stop meanwhile.
bool scan_candidates(Replica& replica, Group& group, std::span<Ranking::Scores* const> scores,
                     const std::function<bool()>& stop_wanted);

}  // namespace lockstep
