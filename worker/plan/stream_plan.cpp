#include "worker/plan/stream_plan.h"

#include <limits>

#include "base/random.h"

namespace lockstep {

constexpr std::int64_t kEndless = std::numeric_limits<std::int64_t>::max();

StreamPlan::StreamPlan(const Rules& rules, std::int64_t epoch)
    : rules_(rules), epoch_(epoch), lengths_(rules.partitions.count, kEndless) {}

bool StreamPlan::end_is_known(std::int64_t partition) const { return lengths_[partition] != kEndless; }

bool StreamPlan::learn(std::int64_t chunk, std::span<const std::int64_t> counts) {
  bool learned = false;
  for (std::int64_t partition = 0; partition < rules_.partitions.count; ++partition) {
    const std::int64_t slots = rules_.partitions.slots(partition);
    if (end_is_known(partition) || counts[partition] == slots) continue;
    lengths_[partition] = (chunk * slots) + counts[partition];
    learned = true;
  }
  return learned;
}

std::vector<std::int64_t> StreamPlan::counts_of(std::int64_t chunk) const {
  std::vector<std::int64_t> counts(lengths_.size());
  for (std::int64_t partition = 0; partition < rules_.partitions.count; ++partition) {
    const std::int64_t slots = rules_.partitions.slots(partition);
    const std::int64_t rest = lengths_[partition] - (chunk * slots);
    if (rules_.drop_last && rest < slots) return std::vector<std::int64_t>(lengths_.size());
    if (chunk > 0 && rest < rules_.least) continue;
    counts[partition] = !rules_.drop_last && rest - slots < rules_.least ? rest : slots;
  }
  return counts;
}

bool StreamPlan::has_samples(std::int64_t chunk) const { return std::ranges::max(counts_of(chunk)) > 0; }

std::vector<std::vector<Sample>> StreamPlan::samples_of(std::int64_t chunk) const {
  const Partitions& partitions = rules_.partitions;
  const std::vector<std::int64_t> counts = counts_of(chunk);
  std::vector<std::vector<Sample>> samples(partitions.count);
  for (std::int64_t partition = 0; partition < partitions.count; ++partition) {
    for (std::int64_t at = 0; at < counts[partition]; ++at) {
      const std::int64_t index =
          StreamIndex{epoch_, partition, (chunk * partitions.slots(partition)) + at}.packed(partitions.count);
      samples[partition].push_back({index, derive_seed(rules_.seed, SeedUse::kAugmentation, index)});
    }
  }
  return samples;
}

}  // namespace lockstep
