// How ranks meet when all that they know is an address on rank 0's host.
#pragma once

#include <functional>
#include <optional>

#include "coordinator/client.h"
#include "worker/launch/launcher.h"

namespace lockstep {

// None for a job of one, and where the ranks must use PyTorch's store: it may hold the port already, and it needs no
// token. Throws InputError.
std::optional<Address> find_meeting_place(const Launcher& launcher, const Environment& environment, bool has_token);

// Rank 0 serves a coordinator at `place` for as long as `business` takes, and no longer. So a process that replaces a
// lost one cannot walk into the job that is ending: it finds the port closed, and waits for the next. The wait for each
// rank is the stall timeout, as pods start minutes apart. Collective. Throws InputError or GroupError.
void meet_at_rank_zero(const Address& place, ClientOptions options, Log& log,
                       const std::function<void(Bootstrap&)>& business);

}  // namespace lockstep
