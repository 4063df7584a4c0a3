#include "worker/trainer/stream_cursor.h"

#include <set>

#include "base/text.h"
#include "worker/agreement/together.h"

namespace lockstep {

Partitions partitions_of(const Stream& stream, Partitions shape, std::int64_t asked, std::int64_t least) {
  constexpr std::int64_t kUsual = 8;  // Each is a process, and one worker may have to run them all.
  const std::int64_t wanted = asked > 0 ? asked : std::clamp<std::int64_t>(shape.most(least), 1, kUsual);
  shape.count = std::min(wanted, stream.most_partitions());
  return shape;
}

StreamCursor::StreamCursor(Stream& stream, const StreamPlan::Rules& rules, const CutRule& cut, HostValues& host,
                           int rank, PhaseClock* clock)
    : stream_(stream), rules_(rules), host_(host), clock_(clock), plan_(rules, -1) {
  const Partitions& partitions = rules.partitions;
  for (std::int64_t each = 0; each < partitions.count; ++each) {
    std::set<int> readers;
    for (std::int64_t slot = partitions.first_slot(each); slot < partitions.first_slot(each + 1); ++slot)
      readers.insert(rank_of_slot(each, slot, cut));
    if (readers.contains(rank)) {
      own_partitions_.push_back(each);
      if (*readers.begin() != rank) counted_elsewhere_ = each;
    }
    if (stream.repeatable() || readers.size() == 1) continue;
    throw AgreedFailure{
        kExitBadInput, text("the stream's order is not repeatable, and ", cut.ranks.size(), " workers would share its ",
                            counted(partitions.count, "partition"), ", so samples would be lost or repeated. Seed its ",
                            "shuffling, or give each worker a partition of its own with --partitions.")};
  }
}

bool StreamCursor::move_to(std::int64_t epoch, std::int64_t chunk) {
  bool changed = epoch != plan_.epoch() || chunk + 1 < learned_;
  if (changed) {
    plan_ = {rules_, epoch};
    learned_ = chunk - 1;
  }
  stream_.seek({rules_.partitions, rules_.seed, epoch, chunk});
  for (; learned_ <= chunk; ++learned_) changed |= learn(learned_ + 1);
  return changed;
}

// Empty while any rank is replaying.
std::optional<std::vector<std::int64_t>> StreamCursor::share_counts(std::int64_t chunk) {
  std::vector<std::int64_t> open;
  std::ranges::remove_copy_if(own_partitions_, std::back_inserter(open),
                              [this](std::int64_t each) { return plan_.end_is_known(each); });
  std::vector<std::int64_t> counts(rules_.partitions.count + 2);
  std::int64_t& replaying = counts[rules_.partitions.count];
  std::int64_t& failed = counts.back();
  std::optional<Problem> problem;
  if (clock_ != nullptr) clock_->enter(Phase::kInput);
  try {
    const std::vector<std::int64_t> own = stream_.count(open, chunk);
    replaying = std::ranges::count(own, Stream::kReplaying);
    for (std::size_t at = 0; at < open.size(); ++at) counts[open[at]] = open[at] == counted_elsewhere_ ? 0 : own[at];
  } catch (const WorkerError&) {
    throw;
  } catch (const std::exception& error) {
    problem = problem_of(error);
    failed = 1;
  }
  if (clock_ != nullptr) clock_->enter(Phase::kCommunication);
  host_.sum(counts);
  if (failed > 0) agree_on(host_, problem);
  if (replaying > 0) return std::nullopt;
  return counts;
}

// The ranks meet again and again during a long replay, so that none takes it for a stall.
bool StreamCursor::learn(std::int64_t chunk) {
  std::optional<std::vector<std::int64_t>> counts;
  while (!counts) counts = share_counts(chunk);
  return plan_.learn(chunk, *counts);
}

}  // namespace lockstep
