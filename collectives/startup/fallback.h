// Tries a group's possible transports, best first, until one passes the start-up test. All ranks call these functions
// together, and get the same result. A lost peer never causes a fall-back: it cannot report its result, so the
// bootstrap throws GroupError.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

using Complaint = std::optional<std::string>;  // What went wrong, and between whom. The same on all ranks.
using Opener = std::function<std::unique_ptr<Communicator>(Bootstrap&, Patience, Log&)>;

// Opens a temporary communicator and tests it. `hosts` has each rank's host name, for the description of a failure.
Complaint try_out(const Opener& open, Bootstrap& bootstrap, Patience limits, std::span<const std::string> hosts);

struct Way {
  std::string name;  // "shared memory"
  Opener open;
  std::function<Complaint()> test;
  std::function<bool()> applies = [] { return true; };  // Called only when this one is next to be tried.
  std::string remedy;                                   // Advice for the user if it fails, in whole sentences.
};

const Way& first_that_applies(std::span<const Way> ways);  // Throws GroupError if none does.

// Returns the first that passes its test. Rank 0 warns of each fall-back. Throws GroupError if none passes.
const Way& find_working_way(std::span<const Way> ways, int rank, Log& log);

}  // namespace lockstep
