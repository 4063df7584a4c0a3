#pragma once

#include "cli/doctor/pairs.h"

namespace lockstep::doctor {

struct Report {
  std::vector<std::string> hosts;  // By rank.
  std::string transport;           // Empty if the ranks could not connect.
  Findings findings;
  std::vector<Pair> pairs;

  [[nodiscard]] std::int64_t count(Level level) const;
};

std::string as_text(const Report& report);
std::string as_json(const Report& report);

}  // namespace lockstep::doctor
