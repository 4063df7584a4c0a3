#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "worker/plan/batch_plan.h"
#include "worker/plan/cut.h"
#include "worker/plan/stream_plan.h"

namespace lockstep {

struct StepWork {
  std::int64_t step = 0;
  std::int64_t samples = 0;
  std::uint64_t seed = 0;
  std::vector<MicroBatch> micro_batches;

  // For the model's own random numbers, such as dropout's. It is the same on whichever rank does the work.
  [[nodiscard]] std::uint64_t seed_of(const MicroBatch& micro_batch) const;
};

// Plans the micro-batches of this step and the next few. The rule changes as the job learns what fits in memory and
// which ranks are fast; every rank makes the same changes at the same step.
class Planner {
 public:
  using CostOf = std::function<double(std::int64_t index)>;

  Planner(BatchPlan plan, CutRule rule, CostOf cost_of);

  [[nodiscard]] const BatchPlan& plan() const { return plan_; }
  [[nodiscard]] const CutRule& rule() const { return rule_; }
  [[nodiscard]] bool can_split(const MicroBatch& micro_batch) const { return micro_batch.size() >= 2 * rule_.least; }

  // Returns the same object until the plan changes, so the loader can tell whether what it prefetched is still valid.
  std::shared_ptr<const StepWork> work(std::int64_t step);

  // The cost that each rank would get in a typical step, if they had these speeds.
  [[nodiscard]] std::vector<double> loads(const std::vector<double>& speeds) const;

  // Takes the samples from a stream, whose epoch began after `steps_before`.
  void follow(StreamPlan stream, std::int64_t steps_before);
  void set_rule(CutRule rule);
  void share_equally_in(std::int64_t step);  // Whatever the rule's speeds are. It replaces any earlier such step.
  void leave_out(std::int64_t step, std::int64_t index);
  void exclude(std::span<const std::int64_t> indices);  // From every step.
  void forget_before(std::int64_t step);

 private:
  [[nodiscard]] std::vector<std::vector<Sample>> samples_by_partition(std::int64_t step) const;
  [[nodiscard]] std::vector<MicroBatch> cut(std::int64_t step, const CutRule& rule) const;

  BatchPlan plan_;
  std::optional<StreamPlan> stream_;
  std::int64_t steps_before_stream_ = 0;
  CutRule rule_;
  std::int64_t equal_step_ = 0;
  CostOf cost_of_;
  std::map<std::int64_t, std::shared_ptr<const StepWork>> planned_;
  std::map<std::int64_t, std::set<std::int64_t>> left_out_;  // By step.
  std::set<std::int64_t> excluded_;
};

}  // namespace lockstep
