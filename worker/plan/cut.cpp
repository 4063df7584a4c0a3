#include "worker/plan/cut.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace lockstep {
namespace {

using Samples = std::span<const CostedSample>;

// How many samples to take: `wanted`, raised so that neither they nor the remainder are fewer than `least`.
std::int64_t take_count(Samples rest, std::int64_t wanted, std::int64_t least) {
  const std::int64_t taken = std::max(wanted, least);
  return std::ssize(rest) - taken < least ? std::ssize(rest) : taken;
}

std::int64_t how_many_fit(Samples rest, double cost) {
  constexpr double kRounding = 1e-9;
  return static_cast<std::int64_t>(std::min((cost / rest.front().cost) + kRounding, static_cast<double>(rest.size())));
}

void append(std::vector<MicroBatch>& batches, Samples samples, int rank) {
  MicroBatch next{.first = batches.empty() ? 0 : batches.back().first + batches.back().size(),
                  .cost = samples.front().cost * static_cast<double>(samples.size()),
                  .rank = rank};
  next.samples.reserve(samples.size());
  for (const CostedSample& each : samples) next.samples.push_back(each.sample);
  batches.push_back(std::move(next));
}

// Each micro-batch, the costliest first, goes to the rank that would finish it soonest.
void assign_to_ranks(std::vector<MicroBatch>& batches, std::span<const Capacity> ranks) {
  std::vector<std::size_t> order(batches.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t at) { return batches[at].cost; });
  std::vector<double> loads(ranks.size());
  for (const std::size_t at : order) {
    const auto finish = [&](std::size_t rank) { return (loads[rank] + batches[at].cost) / ranks[rank].speed; };
    std::size_t best = 0;
    for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
      if (finish(rank) < finish(best)) best = rank;
    }
    loads[best] += batches[at].cost;
    batches[at].rank = static_cast<int>(best);
  }
}

// Gives each rank in turn what it can do in `time`, and returns how many samples are left over.
std::size_t fill_shares(std::span<std::int64_t> shares, Samples rest, const CutRule& rule, double time) {
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    const std::int64_t fit = rest.empty() ? 0 : how_many_fit(rest, time * rule.ranks[rank].speed);
    // Take fewer if the remainder would be too small for the next rank's micro-batch.
    const std::int64_t taken = fit == std::ssize(rest) ? fit : std::min(fit, std::ssize(rest) - rule.least);
    shares[rank] = taken < std::min(rule.least, std::ssize(rest)) ? 0 : taken;
    rest = rest.subspan(shares[rank]);
  }
  return rest.size();
}

// The shares with which the last rank finishes soonest, found by bisection on that time.
std::vector<std::int64_t> shares_by_speed(Samples samples, const CutRule& rule) {
  constexpr int kBisections = 40;
  std::vector<std::int64_t> shares(rule.ranks.size());
  double too_short = 0;
  double enough = 2 * samples.front().cost * static_cast<double>(samples.size()) / rule.ranks.front().speed;
  for (int round = 0; round < kBisections; ++round) {
    const double time = std::midpoint(too_short, enough);
    (fill_shares(shares, samples, rule, time) == 0 ? enough : too_short) = time;
  }
  fill_shares(shares, samples, rule, enough);
  return shares;
}

void split_share(std::vector<MicroBatch>& batches, Samples share, const CutRule& rule, int rank) {
  while (!share.empty()) {
    const std::int64_t most = std::max<std::int64_t>(1, how_many_fit(share, rule.ranks[rank].cost_limit));
    const std::int64_t passes = (std::ssize(share) + most - 1) / most;
    const std::int64_t taken = take_count(share, (std::ssize(share) + passes - 1) / passes, rule.least);
    append(batches, share.first(taken), rank);
    share = share.subspan(taken);
  }
}

}  // namespace

CutRule CutRule::with_speeds(const std::vector<double>& speeds) const {
  CutRule rule = *this;
  for (std::size_t rank = 0; rank < speeds.size(); ++rank) rule.ranks[rank].speed = speeds[rank];
  return rule;
}

std::vector<MicroBatch> cut_and_deal(std::vector<CostedSample> samples, const CutRule& rule) {
  std::vector<MicroBatch> batches;
  if (samples.empty()) return batches;
  if (!std::ranges::is_sorted(samples, std::greater{}, &CostedSample::cost)) {
    std::ranges::stable_sort(samples, std::greater{}, &CostedSample::cost);
  }

  Samples rest{samples};
  if (rule.fixed_size > 0) {
    for (; !rest.empty(); rest = rest.subspan(batches.back().samples.size())) {
      append(batches, rest.first(take_count(rest, rule.fixed_size, rule.least)), 0);
    }
    assign_to_ranks(batches, rule.ranks);
    return batches;
  }
  int rank = 0;
  for (const std::int64_t share : shares_by_speed(rest, rule)) {
    split_share(batches, rest.first(share), rule, rank++);
    rest = rest.subspan(share);
  }
  return batches;
}

}  // namespace lockstep
