#pragma once

#include <string>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

// The metric that picks the best checkpoint and ends a run early.
struct WatchedMetric {
  std::string name;
  double sign = 1;  // The metric times this is better when lower.
};

// Reads "min:NAME" or "max:NAME". Only a loss needs neither. The caller puts the setting's name before an error's text.
inline WatchedMetric read_watched_metric(std::string_view spelled) {
  const std::string name{spelled.substr(std::min<std::size_t>(4, spelled.size()))};
  if (spelled.starts_with("min:") && !name.empty()) return {name, 1};
  if (spelled.starts_with("max:") && !name.empty()) return {name, -1};
  if (spelled.ends_with("loss")) return {std::string{spelled}, 1};
  throw InputError{text("must say which way is better, as in max:accuracy or min:error, not ", in_quotes(spelled))};
}

}  // namespace lockstep
