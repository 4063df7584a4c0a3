#include "worker/trainer/data_plan.h"

#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "worker/plan/schedule.h"
#include "worker/trainer/stream_cursor.h"

namespace lockstep {
namespace {

void check_weights(std::span<const double> weights, std::int64_t count) {
  if (!weights.empty() && (std::ssize(weights) != count || !std::ranges::is_sorted(weights) ||
                           !(weights.front() >= 0) || !(weights.back() > 0) || !std::isfinite(weights.back()))) {
    throw InputError{"the training samples' weights sum to zero, or are not one finite number from 0 up for each"};
  }
}

}  // namespace

BatchPlan plan_data(const Settings& settings, const Task& task, bool built_in_optimizer) {
  const Dataset& data = task.train_data();
  const std::int64_t least = task.least_micro_batch();
  const auto require = [&](std::int64_t given, const std::string& what) {
    if (given < least) throw InputError{text(what, ", but this model needs ", counted(least, "sample"), " at a time")};
  };
  if (data.stream() == nullptr) require(data.size(), text("there are ", counted(data.size(), "training sample")));
  require(settings.batch, text("--batch is ", settings.batch));
  if (settings.micro_batch > 0) require(settings.micro_batch, text("--micro-batch is ", settings.micro_batch));
  if (settings.partitions * least > settings.batch) {
    throw InputError{text("--partitions is ", settings.partitions, ", but a --batch of ", settings.batch,
                          " has room for only ", settings.batch / least)};
  }
  const std::int64_t unit = settings.exact ? settings.micro_batch : 0;
  BatchPlan plan{
      data.size(),        settings.batch,           least, static_cast<std::uint64_t>(settings.seed), settings.shuffle,
      settings.drop_last, data.cumulative_weights()};

  if (const Stream* const stream = data.stream()) {
    if (settings.steps == 0 && built_in_optimizer && depends_on_length(settings)) {
      throw InputError{
          "the learning rate's schedule spans the run, but a stream's length is unknown. Give --steps, or "
          "--schedule constant with any --warmup in steps."};
    }
    plan.partitions =
        partitions_of(*stream, {.batch = settings.batch, .micro_batch = unit}, settings.partitions, least);
    return plan;
  }
  if (settings.drop_last && data.size() < settings.batch) {
    throw InputError{text("--drop-last would leave nothing of ", counted(data.size(), "training sample"),
                          ", as --batch is ", settings.batch)};
  }
  check_weights(plan.cumulative_weights, data.size());
  const Blocks blocks = data.blocks();
  if (blocks.ends.empty()) return plan;
  if (!std::ranges::is_sorted(blocks.ends) || blocks.ends.front() < 0 || blocks.ends.back() != data.size()) {
    throw InputError{text("the training data's blocks do not add up to its ", counted(data.size(), "sample"))};
  }
  check_weights(blocks.cumulative_weights, std::ssize(blocks.ends));
  plan.read_in(blocks, unit, settings.partitions, settings.shuffle_window);
  return plan;
}

}  // namespace lockstep
