// Finds out through the store which call each rank is in, for when the group's own connections cannot be used.
#pragma once

#include <functional>
#include <optional>

#include "collectives/call_signature.h"
#include "python/src/backend/group_context.h"

namespace lockstep::backend {

// Call this after a collective has failed. Only one or two ranks see that the calls differ; the rest only lose a peer.
// If any rank saw it, this returns an error with each rank's call. `disconnect` releases ranks that wait for this one.
std::optional<CallsDiffer> collect_calls(GroupContext& group, std::string_view topic, const CallSignature& mine,
                                         const std::exception& error, const std::function<void()>& disconnect);

// Throws GroupError with the ranks that have not come to this monitored barrier in time.
void require_all_arrived(const GroupContext& group, std::uint64_t barrier, Seconds timeout);

}  // namespace lockstep::backend
