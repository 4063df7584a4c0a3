#include "cli/doctor/finding.h"

#include <algorithm>
#include <iomanip>

#include "base/text.h"

namespace lockstep::doctor {

Finding from_message(std::string topic, Level level, const std::string& message) {
  int depth = 0;
  for (std::size_t at = 0; at + 2 < message.size(); ++at) {
    if (message[at] == '(') ++depth;
    if (message[at] == ')') --depth;
    if (depth <= 0 && message.compare(at, 2, ". ") == 0) {
      return {std::move(topic), message.substr(0, at + 1), level, message.substr(at + 2)};
    }
  }
  return {std::move(topic), message, level, "Run it again with --verbose for details."};
}

std::string encode(const Findings& findings) {
  std::string encoded;
  for (const Finding& finding : findings) {
    encoded += text(std::quoted(finding.topic), std::quoted(finding.what), static_cast<int>(finding.level),
                    std::quoted(finding.fix));
  }
  return encoded;
}

Findings merge(std::span<const std::string> encoded_by_rank) {
  Findings merged;
  for (int rank = 0; rank < std::ssize(encoded_by_rank); ++rank) {
    std::istringstream in{encoded_by_rank[rank]};
    Finding found;
    for (int level = 0; in >> std::quoted(found.topic) >> std::quoted(found.what) >> level >> std::quoted(found.fix);) {
      found.level = static_cast<Level>(std::clamp(level, 0, static_cast<int>(Level::kProblem)));
      auto same = std::ranges::find_if(
          merged, [&](const Finding& other) { return other.topic == found.topic && other.what == found.what; });
      if (same == merged.end()) {
        const auto last = std::ranges::find(merged.rbegin(), merged.rend(), found.topic, &Finding::topic);
        same = merged.insert(last == merged.rend() ? merged.end() : last.base(), found);
      }
      if (same->ranks.empty() || same->ranks.back() != rank) same->ranks.push_back(rank);
    }
  }
  for (Finding& finding : merged) {
    if (finding.ranks.size() == encoded_by_rank.size()) finding.ranks.clear();
    if (finding.topic != "versions" || finding.ranks.empty()) continue;
    finding.level = Level::kProblem;
    finding.fix = "The ranks' versions differ. Install the same build on every host.";
  }
  return merged;
}

}  // namespace lockstep::doctor
