// Moves a group through a stream. Before each step the ranks tell each other where their partitions end, so that all
// plan the same step, and all know whether it is the epoch's last.
#pragma once

#include <optional>

#include "collectives/host_values.h"
#include "worker/plan/cut.h"
#include "worker/plan/stream_plan.h"
#include "worker/task/stream.h"
#include "worker/trainer/phases.h"

namespace lockstep {

// `asked` is --partitions.
Partitions partitions_of(const Stream& stream, Partitions shape, std::int64_t asked, std::int64_t least);

class StreamCursor {
 public:
  // `clock`, if any, is told of the waits for input. Throws AgreedFailure if `cut` would split an unrepeatable stream.
  StreamCursor(Stream& stream, const StreamPlan::Rules& rules, const CutRule& cut, HostValues& host, int rank,
               PhaseClock* clock);

  // Collective. Afterwards plan() is final for this chunk. Returns whether it has changed.
  bool move_to(std::int64_t epoch, std::int64_t chunk);

  [[nodiscard]] const StreamPlan& plan() const { return plan_; }

 private:
  std::optional<std::vector<std::int64_t>> share_counts(std::int64_t chunk);
  bool learn(std::int64_t chunk);

  Stream& stream_;
  StreamPlan::Rules rules_;
  HostValues& host_;
  PhaseClock* clock_;
  std::vector<std::int64_t> own_partitions_;  // Those of which this rank has a slot.
  std::int64_t counted_elsewhere_ = -1;       // The one of them, if any, that begins on an earlier rank.
  StreamPlan plan_;
  std::int64_t learned_ = -1;  // The last chunk of the epoch whose counts are known.
};

}  // namespace lockstep
