// Tracks the samples of one data set that failed to load. All ranks hold the same list.
#pragma once

#include <set>

#include "worker/task/bad_sample.h"
#include "worker/trainer/group.h"
#include "worker/trainer/replica.h"

namespace lockstep {

// Finds the bad ones among `samples` by loading each alone. `first` was thrown by loading them together.
std::vector<BadSample> find_bad_samples(const Dataset& data, std::span<const Sample> samples, const BadSample& first);

class BadSamples {
 public:
  // `log` is silent on all ranks but one.
  BadSamples(const Dataset& data, Replica& replica, Group& group, Log& log)
      : data_(data), replica_(replica), group_(group), log_(log) {}

  // Collective. Returns the indices that any rank has found, and logs the new ones.
  std::vector<std::int64_t> share(std::span<const BadSample> mine);

  // Throws AgreedFailure if the run's count of bad samples, plus `uncounted`, exceeds --max-bad-share.
  void check_limit(std::int64_t uncounted) const;

 private:
  const Dataset& data_;
  Replica& replica_;
  Group& group_;
  Log& log_;
  std::set<std::int64_t> known_;
  std::string latest_;
};

}  // namespace lockstep
