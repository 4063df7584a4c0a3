// Who gives the state to whom when a group has formed.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lockstep {

// How far a worker's copy of the run has come. Equal standings are equal states, and the greater is the later.
struct StateVersion {
  std::int64_t whole = 0;  // Zero for a worker that has no state, or must not be trusted with the one that it has.
  std::int64_t step = 0;
  std::int64_t evaluated_at = 0;
  std::int64_t finished_at = 0;

  auto operator<=>(const StateVersion&) const = default;
};

struct Handover {
  bool from_folder = false;  // Nobody has a state, so rank 0 reads one first.
  int giver = 0;
  std::vector<std::vector<int>> rounds;  // The takers, in turn.
};

// A taker's state is torn if the giver is lost meanwhile, so one that is merely behind waits until the rest are done.
Handover plan_handover(std::span<const StateVersion> by_rank);

}  // namespace lockstep
