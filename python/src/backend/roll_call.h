// Asks through the store where each rank is, since the group's own connections are then of no use.
#pragma once

#include <functional>
#include <optional>

#include "collectives/call_signature.h"
#include "python/src/backend/group.h"

namespace lockstep::backend {

// For a collective that has failed. Only one or two ranks see that the calls differ, and the rest merely lose those. If
// any has seen it, this returns an error with each rank's call. `disconnect` releases the ranks that wait for this one.
std::optional<CallsDiffer> collect_calls(Group& group, std::string_view lane, const CallSignature& mine,
                                         const std::exception& error, const std::function<void()>& disconnect);

// Throws GroupError with the ranks that have not come to this monitored barrier in time.
void require_everyone(const Group& group, std::uint64_t barrier, Seconds timeout);

}  // namespace lockstep::backend
