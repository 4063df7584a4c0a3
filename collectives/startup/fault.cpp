#include "collectives/startup/fault.h"

#include <algorithm>
#include <iomanip>
#include <set>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/ranks.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostPairsNamed = 4;

// Orders faults with the likeliest cause first. Stalls come last and by stage, since a stall spreads to every rank that
// later needs a stalled one, while wrong data or an error never comes from waiting.
auto distance_from_cause(const Fault& fault) {
  return std::tuple{fault.kind == Fault::kNone, fault.kind == Fault::kStalled, fault.stage, fault.kind};
}

}  // namespace

std::string Fault::encode() const { return text(+kind, ' ', stage, ' ', peer, std::quoted(call), std::quoted(detail)); }

Fault Fault::decode(const std::string& encoded) {
  Fault fault;
  unsigned kind = 0;
  std::istringstream in{encoded};
  in >> kind >> fault.stage >> fault.peer >> std::quoted(fault.call) >> std::quoted(fault.detail);
  if (!in || kind > kFailed) {
    throw GroupError{"a rank's account of the start-up test cannot be read. Use one release of Lockstep for all."};
  }
  fault.kind = static_cast<Kind>(kind);
  return fault;
}

std::optional<std::string> blame(std::span<const Fault> faults, std::span<const std::string> hosts) {
  const Fault& cause = *std::ranges::min_element(faults, {}, distance_from_cause);
  if (cause.kind == Fault::kNone) return std::nullopt;

  std::vector<int> ranks;
  std::set<std::pair<int, int>> pairs;
  for (int rank = 0; rank < std::ssize(faults); ++rank) {
    if (distance_from_cause(faults[rank]) != distance_from_cause(cause)) continue;
    ranks.push_back(rank);
    const int peer = faults[rank].peer;
    if (peer >= 0 && peer < std::ssize(faults)) pairs.emplace(std::min(rank, peer), std::max(rank, peer));
  }
  std::vector<std::string> named;
  for (const auto& [low, high] : pairs) {
    if (named.size() == kMostPairsNamed) {
      named.push_back(counted(std::ssize(pairs) - std::ssize(named), "more pair"));
      break;
    }
    named.push_back(text("rank ", low, " (", hosts[low], ") and rank ", high, " (", hosts[high], ")"));
  }
  const std::string where = pairs.empty() ? " on " + name_ranks(ranks) : " between " + joined(named, ", and between ");
  const char* const outcome = cause.kind == Fault::kStalled     ? " stalled"
                              : cause.kind == Fault::kWrongData ? " gave wrong data"
                                                                : " failed";
  return text(cause.call, where, outcome, cause.detail.empty() ? "" : text(" (", cause.detail, ")"));
}

}  // namespace lockstep
