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

// Neighbouring samples of a step that go to one rank and, with a fixed size, form one micro-batch.
struct Piece {
  std::vector<CostedSample> samples;
  int rank = 0;
  std::int64_t unit = 0;
  bool is_a_tail = false;  // It ends a partition that began in an earlier piece.
};

void sort_by_cost(std::vector<CostedSample>& samples) {
  if (!std::ranges::is_sorted(samples, std::greater{}, &CostedSample::cost)) {
    std::ranges::stable_sort(samples, std::greater{}, &CostedSample::cost);
  }
}

std::vector<Piece> pieces_of(std::vector<std::vector<CostedSample>>& by_partition, const CutRule& rule) {
  std::vector<Piece> pieces;
  for (std::int64_t partition = 0; partition < std::ssize(by_partition); ++partition) {
    sort_by_cost(by_partition[partition]);
    const std::int64_t last_slot = rule.partitions.first_slot(partition + 1) - 1;
    std::int64_t slot = rule.partitions.first_slot(partition);
    for (const CostedSample& sample : by_partition[partition]) {
      const int rank = rank_of_slot(partition, slot, rule);
      const std::int64_t unit = rule.fixed_size > 0 ? slot / rule.fixed_size : rank;
      if (pieces.empty() || pieces.back().unit != unit) pieces.push_back({.rank = rank, .unit = unit});
      pieces.back().samples.push_back(sample);
      slot = std::min(slot + 1, last_slot);
    }
    if (!pieces.empty() && pieces.back().samples.size() < by_partition[partition].size())
      pieces.back().is_a_tail = true;
  }
  return pieces;
}

}  // namespace

int rank_of_slot(std::int64_t partition, std::int64_t slot, const CutRule& rule) {
  const Partitions& partitions = rule.partitions;
  const std::int64_t unit = std::max<std::int64_t>(rule.fixed_size, 1);
  std::int64_t first = slot / unit * unit;
  std::int64_t end = std::min(first + unit, partitions.batch);
  const auto starts_a_unit = [&](std::int64_t each) {
    return each == partitions.count || partitions.first_slot(each) % unit == 0;
  };
  if (rule.keeps_partitions_whole && partitions.count >= std::ssize(rule.ranks) && starts_a_unit(partition) &&
      starts_a_unit(partition + 1)) {
    first = partitions.first_slot(partition);
    end = partitions.first_slot(partition + 1);
  }
  double rest = 0;
  for (const Capacity& each : rule.ranks) rest += each.speed;
  rest *= static_cast<double>(first + end) / static_cast<double>(2 * partitions.batch);
  int rank = 0;
  for (; rank + 1 < std::ssize(rule.ranks) && rest > rule.ranks[rank].speed; ++rank) rest -= rule.ranks[rank].speed;
  return rank;
}

std::vector<MicroBatch> cut_partitions(std::vector<std::vector<CostedSample>> by_partition, const CutRule& rule) {
  std::vector<Piece> pieces;
  const auto join_last = [&](const Piece& piece) {
    if (piece.samples.size() > pieces.back().samples.size()) pieces.back().rank = piece.rank;
    pieces.back().samples.insert(pieces.back().samples.end(), piece.samples.begin(), piece.samples.end());
  };
  const auto last_is_short = [&] { return !pieces.empty() && std::ssize(pieces.back().samples) < rule.least; };
  for (Piece& piece : pieces_of(by_partition, rule)) {
    // A short tail stays with its partition, since another rank would have to read all of a stream to get there.
    const bool is_a_short_tail = piece.is_a_tail && std::ssize(piece.samples) < rule.least;
    last_is_short() || is_a_short_tail ? join_last(piece) : pieces.push_back(std::move(piece));
  }
  if (pieces.size() > 1 && last_is_short()) {
    const Piece tail = std::move(pieces.back());
    pieces.pop_back();
    join_last(tail);
  }
  std::vector<MicroBatch> batches;
  for (Piece& piece : pieces) {
    sort_by_cost(piece.samples);
    rule.fixed_size > 0 ? append(batches, piece.samples, piece.rank)
                        : split_share(batches, piece.samples, rule, piece.rank);
  }
  return batches;
}

CutRule CutRule::with_speeds(const std::vector<double>& speeds) const {
  CutRule rule = *this;
  for (std::size_t rank = 0; rank < speeds.size(); ++rank) rule.ranks[rank].speed = speeds[rank];
  return rule;
}

std::vector<MicroBatch> cut_and_deal(std::vector<CostedSample> samples, const CutRule& rule) {
  std::vector<MicroBatch> batches;
  if (samples.empty()) return batches;
  sort_by_cost(samples);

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
