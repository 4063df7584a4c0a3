#pragma once

#include <optional>

#include "collectives/host_values.h"
#include "worker/settings/step_range.h"
#include "worker/trainer/phases.h"

namespace lockstep::status {

// What to add to each rank's clock to get rank 0's. Collective.
std::vector<double> clock_offsets(Communicator& communicator, const std::function<double()>& now);

// Records every phase of the steps that --trace names, and merges all ranks' records into one Chrome trace.
class Tracer {
 public:
  explicit Tracer(PhaseClock& clock) : clock_(clock) {}

  // All three are collective. Rank 0's setting holds for the group.
  void joined(Communicator& communicator, const std::string& setting, std::int64_t steps_done);
  [[nodiscard]] bool after_step(std::int64_t step);  // True if it is time to finish().
  [[nodiscard]] std::optional<std::string> finish(Communicator& communicator, const std::vector<std::string>& hosts);

  [[nodiscard]] bool missed_range() const { return range_ && !began_; }

 private:
  struct StepSpan {
    std::int64_t step = 0;
    double begin = 0;
    double end = 0;
  };

  void begin_if_due(std::int64_t steps_done);

  PhaseClock& clock_;
  std::optional<StepRange> range_;
  bool began_ = false;
  double step_began_ = 0;
  std::vector<StepSpan> steps_;
};

}  // namespace lockstep::status
