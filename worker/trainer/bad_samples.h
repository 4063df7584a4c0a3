// What the group knows of one data set's samples that proved bad as they were loaded. All ranks know the same.
#pragma once

#include <set>

#include "worker/task/bad_sample.h"
#include "worker/trainer/group.h"
#include "worker/trainer/replica.h"

namespace lockstep {

// Those of `samples` that are bad, found by loading each alone. `first` has been thrown already, and is among them.
std::vector<BadSample> bad_among(const Dataset& data, std::span<const Sample> samples, const BadSample& first);

class BadSamples {
 public:
  // `log` is silent on all ranks but one.
  BadSamples(const Dataset& data, Replica& replica, Group& group, Log& log)
      : data_(data), replica_(replica), group_(group), log_(log) {}

  // Collective. Returns the indices that any rank has found, and names those that are news.
  std::vector<std::int64_t> share(std::span<const BadSample> mine);

  // Throws AgreedFailure if the run's count, with `uncounted` more, is past --max-bad-share.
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
