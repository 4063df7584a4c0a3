// Tries the ways in which a group might communicate, best first, until one passes the start-up test. All ranks call
// these together, and reach one verdict. A lost peer is never a reason to fall back: it cannot give its account, so the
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

// Tests a communicator that is made for the purpose, with `patience`. `hosts` are the ranks', for the complaint.
Complaint try_out(const Opener& open, Bootstrap& bootstrap, Patience patience, std::span<const std::string> hosts);

struct Way {
  std::string name;  // "shared memory"
  Opener open;
  std::function<Complaint()> test;
  std::function<bool()> applies = [] { return true; };  // Asked when its turn comes.
  std::string remedy;                                   // Sentences, for when it fails.
};

const Way& first_that_applies(std::span<const Way> ways);  // Throws GroupError if none does.

// The first that passes. Rank 0 warns of each fall. Throws GroupError if none does.
const Way& find_working_way(std::span<const Way> ways, int rank, Log& log);

}  // namespace lockstep
