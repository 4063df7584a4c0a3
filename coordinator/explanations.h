// The messages that explain why a group or a job ended.
#pragma once

#include <span>
#include <string>

#include "base/clock.h"
#include "proto/coordinator.pb.h"

namespace lockstep {

struct WorkerPosition {
  proto::Worker worker;
  proto::Progress progress;
};

inline bool is_wait_for_peers(std::string_view phase) { return phase == "communication" || phase == "meeting"; }

std::string describe(const proto::Worker& worker);      // "rank 2 (node-b, pid 411)"
std::string describe(const proto::Progress& progress);  // "step 120 (backward)"

std::string explain_death(const std::string& who, const proto::Progress& last);
std::string explain_silence(const std::string& who, const proto::Progress& last, Seconds silence);

// For when all ranks are alive, yet `reporter` gave up on a collective with `error`. `ranks` is by rank.
proto::Ending explain_stall(std::span<const WorkerPosition> ranks, std::span<const int> late, int reporter,
                            const std::string& error);

proto::Ending make_ending(proto::Ending::Cause cause, const std::string& explanation);
proto::ToWorker ending_message(proto::Ending ending);

}  // namespace lockstep
