// A stand-in for a job's ranks and clocks, around the real planner and balancer.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/random.h"
#include "worker/plan/balancer.h"
#include "worker/status/snapshots.h"

namespace lockstep::status {

class SimulatedJob {
 public:
  struct Shape {
    int ranks = 2;
    std::int64_t batch = 64;
    std::int64_t micro_batch = 0;
    double seconds = 0.1;   // Of a rank's equal share.
    double fixed_part = 0;  // The fraction of that which does not depend on the number of samples.
    double noise = 0;       // The spread of the logarithm of each time.
    double burst_rate = 0;  // How often, in a step, some rank begins a spell at half speed.
    double burst_seconds = 1;
    bool balance = true;
  };
  // Each in multiples of a healthy rank's work on its equal share.
  struct Costs {
    double computing = 1;
    double loading = 0.2;
    double callback = 0;
  };

  SimulatedJob(Shape shape, std::uint64_t seed)
      : costs(shape.ranks),
        shape_(shape),
        random_(seed),
        planner_({.samples = 1000 * shape.batch, .batch = shape.batch},
                 {.fixed_size = shape.micro_batch, .ranks = std::vector<Capacity>(shape.ranks)},
                 [](std::int64_t /*index*/) { return 1.0; }),
        balancer_(planner_, shape.balance),
        ranks_(shape.ranks),
        snapshot_{0, std::vector<RankFigures>(shape.ranks)} {}

  // Returns the mean time of a step.
  double run(int steps) {
    const double before = now_;
    for (int made = 0; made < steps; ++made) step();
    return (now_ - before) / steps;
  }

  [[nodiscard]] const Snapshot& snapshot() const { return snapshot_; }
  [[nodiscard]] const std::vector<double>& shares() const { return balancer_.shares(); }
  [[nodiscard]] int moves() const { return moves_; }

  std::vector<Costs> costs;  // By rank.

 private:
  struct Rank {
    double loaded_at = 0;
    double took_at = 0;  // A loader begins a step's samples once the last step's have been taken.
    double slow_until = 0;
  };

  double noisy(double seconds) {
    const double radius = std::sqrt(-2 * std::log(1 - random_.unit()));
    return seconds * std::exp(shape_.noise * radius * std::cos(2 * std::numbers::pi * random_.unit()));
  }

  void step() {
    planner_.forget_before(++snapshot_.step);
    std::vector<double> samples(shape_.ranks);
    for (const MicroBatch& each : planner_.work(snapshot_.step)->micro_batches) samples[each.rank] += each.cost;
    if (random_.unit() < shape_.burst_rate) {
      ranks_[random_.below(shape_.ranks)].slow_until = now_ + (random_.unit() * shape_.burst_seconds);
    }
    std::vector<Effort> efforts;
    std::vector<double> busy;
    for (int at = 0; at < shape_.ranks; ++at) {
      Rank& rank = ranks_[at];
      const double share = samples[at] * shape_.ranks / static_cast<double>(shape_.batch);
      const double work = share == 0 ? 0 : shape_.fixed_part + ((1 - shape_.fixed_part) * share);
      const double computing = noisy(shape_.seconds * costs[at].computing * work * (now_ < rank.slow_until ? 2 : 1));
      const double loading = noisy(shape_.seconds * costs[at].loading * share);
      const double between = noisy(shape_.seconds * (0.01 + costs[at].callback));
      rank.loaded_at = std::max(rank.loaded_at, rank.took_at) + loading;
      rank.took_at = std::max(now_ + between, rank.loaded_at);

      RankFigures& figures = snapshot_.ranks[at];
      figures.seconds[Phase::kOther] += between;
      figures.seconds[Phase::kInput] += rank.took_at - now_ - between;
      figures.seconds[Phase::kForward] += computing;
      figures.samples += samples[at];
      figures.loading_seconds += loading;
      figures.speeds += balancer_.speed_of(at);
      busy.push_back(rank.took_at + computing - now_);
      efforts.push_back(Effort::of(samples[at], computing, loading, 1));
    }
    const double longest = std::ranges::max(busy);
    const double transfer = 0.03 * shape_.seconds;
    for (int at = 0; at < shape_.ranks; ++at) {
      snapshot_.ranks[at].seconds[Phase::kWaiting] += longest - busy[at];
      snapshot_.ranks[at].seconds[Phase::kCommunication] += transfer;
    }
    now_ += longest + transfer;
    // As in a job, a step's efforts are known a step later.
    if (!last_efforts_.empty() && balancer_.observe(snapshot_.step - 1, last_efforts_, longest + transfer)) ++moves_;
    last_efforts_ = std::move(efforts);
  }

  Shape shape_;
  Random random_;
  Planner planner_;
  Balancer balancer_;
  std::vector<Rank> ranks_;
  Snapshot snapshot_;
  std::vector<Effort> last_efforts_;
  double now_ = 0;
  int moves_ = 0;
};

}  // namespace lockstep::status
