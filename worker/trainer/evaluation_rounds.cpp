#include "worker/trainer/evaluation_rounds.h"

#include "base/random.h"
#include "worker/agreement/agreement.h"

namespace lockstep {
namespace {

constexpr std::int64_t kLargestChunk = 128;
constexpr std::size_t kChunksInARound = 8;  // For each rank. Bounds how long a request to stop waits.

// Each rank gets one run of the set, so that it fetches only its own blocks. The runs take turns in the list.
std::vector<MicroBatch> chunks_in_runs(const std::vector<CostedSample>& samples, const CutRule& rule) {
  const std::int64_t count = (std::ssize(samples) + rule.fixed_size - 1) / rule.fixed_size;
  const std::int64_t ranks = std::ssize(rule.ranks);
  std::vector<MicroBatch> chunks;
  for (std::int64_t turn = 0; turn * ranks < count; ++turn) {
    for (int rank = 0; rank < ranks; ++rank) {
      const std::int64_t chunk = (rank * count / ranks) + turn;
      if (chunk >= (rank + 1) * count / ranks) continue;
      MicroBatch& next = chunks.emplace_back(MicroBatch{.first = chunk * rule.fixed_size, .rank = rank});
      for (std::int64_t at = next.first; at < std::min(next.first + rule.fixed_size, std::ssize(samples)); ++at) {
        next.samples.push_back(samples[at].sample);
      }
    }
  }
  return chunks;
}

std::vector<MicroBatch> chunks_of(const Dataset& data, const CutRule& rule, std::int64_t seed) {
  std::vector<CostedSample> samples;
  samples.reserve(data.size());
  for (std::int64_t index = 0; index < data.size(); ++index) {
    samples.push_back({{index, derive_seed(seed, SeedUse::kAugmentation, 0, index)}, data.cost(index)});
  }
  return data.blocks().ends.empty() ? cut_and_deal(std::move(samples), rule) : chunks_in_runs(samples, rule);
}

}  // namespace

std::int64_t evaluation_chunk_size(const Settings& settings) {
  return settings.micro_batch > 0 ? settings.micro_batch : std::min(settings.batch, kLargestChunk);
}

EvaluationRounds::EvaluationRounds(const Dataset& data, const Settings& settings, Group& group, Loader& loader)
    : data_(data),
      group_(group),
      loader_(loader),
      rule_{.fixed_size = evaluation_chunk_size(settings), .ranks = std::vector<Capacity>(group.size())} {
  if (data.stream() == nullptr) {
    chunks_ = std::make_shared<const std::vector<MicroBatch>>(chunks_of(data, rule_, settings.seed));
    return;
  }
  // Each partition gives one chunk a round.
  const std::int64_t count = partitions_of(*data.stream(), {.batch = kLargestChunk}, settings.partitions, 1).count;
  rule_.partitions = {count, count * rule_.fixed_size, rule_.fixed_size};
  rule_.keeps_partitions_whole = true;
  cursor_.emplace(*data.stream(),
                  StreamPlan::Rules{.partitions = rule_.partitions, .seed = static_cast<std::uint64_t>(settings.seed)},
                  rule_, group.host, group.rank(), nullptr);
}

EvaluationRounds::Round EvaluationRounds::begin(std::int64_t round) {
  if (cursor_) return begin_in_stream(round);
  if (round == 0) expect_own_chunks();
  const std::size_t size = kChunksInARound * group_.size();
  const std::span<const MicroBatch> rest = std::span{*chunks_}.subspan(round * size);
  const Round next{rest.first(std::min(size, rest.size())), rest.size() <= size};
  if (!next.is_last && !data_.blocks().ends.empty()) prefetch(next.chunks);
  return next;
}

EvaluationRounds::Round EvaluationRounds::begin_in_stream(std::int64_t round) {
  cursor_->move_to(0, round);
  const StreamPlan& plan = cursor_->plan();
  if (!plan.has_samples(round)) throw AgreedFailure{kExitBadInput, "the evaluation stream has no samples"};
  std::vector<std::vector<CostedSample>> by_partition;
  for (const std::vector<Sample>& samples : plan.samples_of(round)) {
    std::vector<CostedSample>& costed = by_partition.emplace_back();
    for (const Sample& sample : samples) costed.push_back({sample});
  }
  std::vector<MicroBatch> chunks = cut_partitions(std::move(by_partition), rule_);
  for (MicroBatch& chunk : chunks) chunk.first += round * rule_.partitions.batch;
  chunks_ = std::make_shared<const std::vector<MicroBatch>>(std::move(chunks));
  expect_own_chunks();
  return {*chunks_, !plan.has_samples(round + 1)};
}

void EvaluationRounds::expect_own_chunks() {
  std::vector<Loader::Request> own;
  for (const MicroBatch& chunk : *chunks_) {
    if (chunk.rank == group_.rank()) own.emplace_back(chunks_, &chunk);
  }
  loader_.expect(own);
}

// Asks for the block after each that this rank reaches.
void EvaluationRounds::prefetch(std::span<const MicroBatch> chunks) {
  const std::span<const std::int64_t> ends = data_.blocks().ends;
  for (const MicroBatch& chunk : chunks) {
    if (chunk.rank != group_.rank()) continue;
    const std::int64_t next = *std::ranges::upper_bound(ends, chunk.samples.back().index);
    if (next < data_.size() && std::exchange(latest_block_, next) != next) data_.prefetch({&next, 1});
  }
}

}  // namespace lockstep
