// The balancer and the verdict, on seeded traces of simulated jobs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <iostream>

#include "base/text.h"
#include "tests/worker/status/simulated_job.h"
#include "worker/status/verdict.h"

namespace lockstep::status {
namespace {

using Shape = SimulatedJob::Shape;

constexpr int kTraces = 500;

double between(Random& random, double least, double most) { return least + ((most - least) * random.unit()); }

Shape drawn_shape(Random& random) {
  constexpr std::array kRanks{2, 2, 3, 4, 8, 16, 64};
  const int ranks = kRanks.at(random.below(kRanks.size()));
  constexpr std::array<std::int64_t, 6> kMicroBatches{0, 0, 0, 4, 8, 16};
  return {.ranks = ranks,
          .batch = std::int64_t{16} * ranks,
          .micro_batch = kMicroBatches.at(random.below(kMicroBatches.size())),
          .seconds = std::exp(between(random, std::log(0.02), std::log(1.0))),
          .fixed_part = between(random, 0, 0.7),
          .noise = between(random, 0, 0.15)};
}

Verdict verdict_of_next(SimulatedJob& job, int steps, const Shape& shape) {
  const Snapshot from = job.snapshot();
  job.run(steps);
  const Window window{from, job.snapshot()};
  const JobInfo info{.settings = {.micro_batch = shape.micro_batch, .balance = shape.balance},
                     .hosts = std::vector<std::string>(shape.ranks, "host")};
  return verdict_on(window, diagnose(window), info);
}

bool a_note_names(const Verdict& verdict, const std::string& rank) {
  return std::ranges::any_of(verdict.notes,
                             [&](const std::string& note) { return note.starts_with("On rank " + rank); });
}

TEST(Traces, TheVerdictNamesThePlantedCauseAndRank) {
  enum Planted : std::uint8_t { kSlowRank, kSlowDisk, kSlowCallback, kSlowInput, kIdleRank, kCauses };
  int right = 0;
  int in_a_note = 0;
  for (int seed = 0; seed < kTraces; ++seed) {
    Random random{derive_seed(1, seed)};
    Shape shape = drawn_shape(random);
    shape.balance = random.below(4) > 0;
    const auto planted = static_cast<Planted>(seed % kCauses);
    if (planted == kIdleRank) {
      shape.micro_batch = 16;
      shape.batch = shape.micro_batch * (shape.ranks / 2);
    }
    SimulatedJob job{shape, random.next()};
    const auto rank = static_cast<int>(random.below(shape.ranks));
    const double factor = between(random, 2, 12);
    if (planted == kSlowRank) job.costs[rank].computing = factor;
    if (planted == kSlowDisk) job.costs[rank].loading = factor;
    if (planted == kSlowCallback) job.costs[rank].callback = factor / 2;
    for (SimulatedJob::Costs& each : job.costs) each.loading = planted == kSlowInput ? factor : each.loading;
    job.run(static_cast<int>(random.below(200)) + 1);
    const Verdict verdict = verdict_of_next(job, 50, shape);

    const bool of_one_rank = planted != kSlowInput && planted != kIdleRank;
    constexpr std::array kWords{"its cores", "its storage", "its callbacks", "workers wait for data", "no micro-batch"};
    const bool is_right = verdict.rank == (of_one_rank ? std::optional{rank} : std::nullopt) &&
                          verdict.text.find(kWords.at(planted)) != std::string::npos && !a_note_names(verdict, "");
    // Once its work has moved, one slow rank among many may cost too little to be the job's bottleneck.
    const bool is_noted = planted <= kSlowDisk && !verdict.rank && a_note_names(verdict, text(rank, " ")) &&
                          verdict.notes.front().find(kWords.at(planted)) != std::string::npos;
    right += is_right ? 1 : 0;
    in_a_note += is_noted ? 1 : 0;
    if (!is_right && !is_noted) {
      std::cout << text("seed ", seed, ", cause ", +planted, " on rank ", rank, " of ", shape.ranks, ": ", verdict.text,
                        " ", joined(verdict.notes), "\n");
    }
  }
  std::cout << text("named in ", right, " verdicts and ", in_a_note, " notes, of ", kTraces, "\n");
  EXPECT_GE(right + in_a_note, 0.99 * kTraces);
}

TEST(Traces, NoiseAloneBlamesNobodyAndChangesNoResult) {
  int blameless = 0;
  int unchanged = 0;
  for (int seed = 0; seed < kTraces; ++seed) {
    Random random{derive_seed(2, seed)};
    Shape shape = drawn_shape(random);
    shape.noise *= 2;
    shape.burst_rate = shape.seconds / 10;  // Every ten seconds or so.
    SimulatedJob job{shape, random.next()};
    job.run(200);
    const Verdict verdict = verdict_of_next(job, std::max(20, static_cast<int>(10 / shape.seconds)), shape);
    blameless += !verdict.rank && !a_note_names(verdict, "") ? 1 : 0;
    unchanged += shape.micro_batch > 0 || job.moves() == 0 ? 1 : 0;
  }
  std::cout << text("nobody blamed in ", blameless, ", and the cut kept in ", unchanged, ", of ", kTraces, "\n");
  EXPECT_GE(blameless, 0.99 * kTraces);
  EXPECT_GE(unchanged, 0.99 * kTraces);
}

TEST(Traces, AStepIsBackToItsTimeSoonAfterABriefSlowness) {
  int moved = 0;
  for (int seed = 0; seed < kTraces; ++seed) {
    Random random{derive_seed(3, seed)};
    Shape shape = drawn_shape(random);
    shape.noise = 0.02;
    SimulatedJob job{shape, random.next()};
    const double before = job.run(40 + static_cast<int>(random.below(5)));
    double& computing = job.costs[random.below(shape.ranks)].computing;
    computing = between(random, 1.5, 12);
    job.run(10 + static_cast<int>(random.below(40)));
    computing = 1;
    job.run(50);
    EXPECT_LT(job.run(20), 1.05 * before) << "seed " << seed;
    moved += job.moves() > 0 ? 1 : 0;
  }
  EXPECT_GT(moved, kTraces / 2);
}

TEST(Traces, ALastingSlownessMovesWorkAndItsTrialsCostLittle) {
  for (const std::int64_t micro_batch : {0, 16}) {
    SimulatedJob job{{.micro_batch = micro_batch, .noise = 0.05}, 1};
    const double healthy = job.run(20);
    job.costs[1].computing = 12;
    job.run(1000);
    const double best = micro_batch > 0 ? 2 : 2 * 12.0 / 13;
    EXPECT_LT(job.run(2000), 1.03 * best * healthy);
    EXPECT_LE(job.moves(), 3);
    job.costs[1].computing = 1;
    job.run(600);
    EXPECT_THAT(job.shares(), testing::Each(1));
  }
}

TEST(Traces, WorkStaysWhereMovingItWouldNotPay) {
  const auto moves = [](Shape shape, SimulatedJob::Costs slow) {
    SimulatedJob job{shape, 1};
    job.costs[1] = slow;
    job.run(300);
    return job.moves();
  };
  EXPECT_EQ(moves({}, {.computing = 1.5}), 1);
  EXPECT_EQ(moves({}, {.computing = 1.12}), 0) << "a small gap";
  EXPECT_EQ(moves({.micro_batch = 32}, {.computing = 1.5}), 0) << "two micro-batches take longer on the fast rank";
  EXPECT_EQ(moves({.micro_batch = 4, .seconds = 1e-4}, {.computing = 3}), 0) << "a gap of microseconds";
  EXPECT_EQ(moves({}, {.computing = 1.5, .callback = 10}), 0) << "the work is a small part of the step";
  EXPECT_EQ(moves({.balance = false}, {.computing = 3}), 0);
}

TEST(Traces, ARankThatHasLostAllItsWorkIsTheOneNamed) {
  const Shape shape{.micro_batch = 16};
  SimulatedJob job{shape, 1};
  job.costs[1].computing = 12;
  job.run(130);
  const double samples = job.snapshot().ranks[1].samples;
  const Verdict verdict = verdict_of_next(job, 50, shape);
  EXPECT_EQ(job.snapshot().ranks[1].samples, samples);
  EXPECT_EQ(verdict.rank, 1);
  EXPECT_THAT(verdict.text, testing::HasSubstr("8% of the others' speed"));
}

}  // namespace
}  // namespace lockstep::status
