#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "worker/plan/batch_plan.h"
#include "worker/plan/cut.h"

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

  void set_rule(CutRule rule);
  void leave_out(std::int64_t step, std::int64_t index);
  void exclude(std::span<const std::int64_t> indices);  // From every step.
  void forget_before(std::int64_t step);

 private:
  BatchPlan plan_;
  CutRule rule_;
  CostOf cost_of_;
  std::map<std::int64_t, std::shared_ptr<const StepWork>> planned_;
  std::map<std::int64_t, std::set<std::int64_t>> left_out_;  // By step.
  std::set<std::int64_t> excluded_;
};

}  // namespace lockstep
