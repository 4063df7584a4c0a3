#include "worker/plan/planner.h"

#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace lockstep {

std::uint64_t StepWork::seed_of(const MicroBatch& micro_batch) const { return derive_seed(seed, micro_batch.first); }

Planner::Planner(BatchPlan plan, CutRule rule, CostOf cost_of)
    : plan_(std::move(plan)), rule_(std::move(rule)), cost_of_(std::move(cost_of)) {}

std::vector<std::vector<Sample>> Planner::samples_by_partition(std::int64_t step) const {
  if (stream_) return stream_->samples_of(step - steps_before_stream_ - 1);
  if (!plan_.block_order) return {plan_.samples_of(step)};
  std::vector<std::vector<Sample>> samples(plan_.partitions.count);
  for (std::int64_t each = 0; each < plan_.partitions.count; ++each) samples[each] = plan_.samples_of(step, each);
  return samples;
}

std::vector<MicroBatch> Planner::cut(std::int64_t step, const CutRule& rule) const {
  const auto left_out = left_out_.find(step);
  std::vector<std::vector<CostedSample>> by_partition;
  std::int64_t count = 0;
  for (const std::vector<Sample>& samples : samples_by_partition(step)) {
    std::vector<CostedSample>& kept = by_partition.emplace_back();
    for (const Sample& sample : samples) {
      if (left_out != left_out_.end() && left_out->second.contains(sample.index)) continue;
      if (excluded_.contains(sample.index)) continue;
      const double cost = cost_of_(sample.index);
      if (!std::isfinite(cost) || cost <= 0) {
        throw InputError{
            text("sample ", sample.index, " has the cost ", cost, "; a cost hint must be a positive number")};
      }
      kept.push_back({sample, cost});
    }
    count += std::ssize(kept);
  }
  if (count < rule.least) return {};
  return rule.partitions.count > 0 ? cut_partitions(std::move(by_partition), rule)
                                   : cut_and_deal(std::move(by_partition.front()), rule);
}

std::shared_ptr<const StepWork> Planner::work(std::int64_t step) {
  if (const auto known = planned_.find(step); known != planned_.end()) return known->second;
  StepWork work{.step = step, .seed = derive_seed(plan_.seed, SeedUse::kMicroBatch, step)};
  work.micro_batches = cut(step, step == equal_step_ ? rule_.with_speeds(std::vector(rule_.ranks.size(), 1.0)) : rule_);
  for (const MicroBatch& each : work.micro_batches) work.samples += each.size();
  return planned_[step] = std::make_shared<const StepWork>(std::move(work));
}

// The first step's batch is never an epoch's short last one, unless it is the only one.
std::vector<double> Planner::loads(const std::vector<double>& speeds) const {
  std::vector<double> loads(speeds.size());
  for (const MicroBatch& each : cut(1, rule_.with_speeds(speeds))) loads[each.rank] += each.cost;
  return loads;
}

void Planner::share_equally_in(std::int64_t step) {
  planned_.erase(std::exchange(equal_step_, step));
  planned_.erase(step);
}

void Planner::follow(StreamPlan stream, std::int64_t steps_before) {
  stream_ = std::move(stream);
  steps_before_stream_ = steps_before;
  planned_.clear();
}

void Planner::set_rule(CutRule rule) {
  rule_ = std::move(rule);
  planned_.clear();
}

void Planner::leave_out(std::int64_t step, std::int64_t index) {
  left_out_[step].insert(index);
  planned_.erase(step);
}

void Planner::exclude(std::span<const std::int64_t> indices) {
  excluded_.insert(indices.begin(), indices.end());
  planned_.clear();
}

void Planner::forget_before(std::int64_t step) {
  planned_.erase(planned_.begin(), planned_.lower_bound(step));
  left_out_.erase(left_out_.begin(), left_out_.lower_bound(step));
}

}  // namespace lockstep
