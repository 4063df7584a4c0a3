#include "cli/doctor/finding.h"

#include <algorithm>

#include "proto/worker.pb.h"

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
  wire::DoctorFindings message;
  for (const Finding& finding : findings) {
    wire::DoctorFindings::Finding& entry = *message.add_findings();
    entry.set_topic(finding.topic);
    entry.set_what(finding.what);
    entry.set_level(static_cast<int>(finding.level));
    entry.set_fix(finding.fix);
  }
  return message.SerializeAsString();
}

Findings merge(std::span<const std::string> encoded_by_rank) {
  Findings merged;
  for (int rank = 0; rank < std::ssize(encoded_by_rank); ++rank) {
    wire::DoctorFindings message;
    if (!message.ParseFromString(encoded_by_rank[rank])) continue;
    for (const auto& entry : message.findings()) {
      const auto level = static_cast<Level>(std::clamp(entry.level(), 0, static_cast<int>(Level::kProblem)));
      const Finding found{entry.topic(), entry.what(), level, entry.fix()};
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
