#include "worker/trainer/bad_samples.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "worker/agreement/agreement.h"
#include "worker/agreement/string_lists.h"

namespace lockstep {

std::vector<BadSample> find_bad_samples(const Dataset& data, std::span<const Sample> samples, const BadSample& first) {
  if (std::ranges::find(samples, first.index(), &Sample::index) == samples.end()) {
    throw InputError{text("the data set calls sample ", first.index(), " bad (", first.what(),
                          "), but was not asked for it; give BadSample the index from its Sample")};
  }
  std::vector<BadSample> bad{first};
  for (const Sample& sample : samples) {
    try {
      if (sample.index != first.index()) static_cast<void>(data.load({&sample, 1}));
    } catch (const BadSample& fault) {
      bad.emplace_back(sample.index, fault.what());
    }
  }
  return bad;
}

std::vector<std::int64_t> BadSamples::share(std::span<const BadSample> mine) {
  constexpr std::size_t kMostNamed = 10;
  std::vector<std::string> pairs;
  for (const BadSample& bad : mine) pairs.insert(pairs.end(), {std::to_string(bad.index()), bad.what()});
  std::map<std::int64_t, std::string> faults;
  for (const std::vector<std::string>& theirs : all_gather_strings(group_.host, pairs)) {
    for (std::size_t at = 0; at + 1 < theirs.size(); at += 2) faults[std::stoll(theirs[at])] = theirs[at + 1];
  }

  std::vector<std::int64_t> indices;
  for (const auto& [index, fault] : faults) {
    indices.push_back(index);
    if (!known_.insert(index).second) continue;
    latest_ = text(data_.describe(index), ": ", fault);
    log_.write(known_.size() <= kMostNamed ? Severity::kWarning : Severity::kDetail,
               text(latest_, "; it is skipped", known_.size() == kMostNamed ? ". --verbose names later ones." : ""));
  }
  if (!known_.empty() && std::ssize(known_) == data_.size()) {
    throw AgreedFailure{kExitBadInput, text("no sample of the set can be used. The latest is ", latest_)};
  }
  return indices;
}

void BadSamples::check_limit(std::int64_t uncounted) const {
  const Task& task = replica_.task;
  const std::int64_t bad =
      task.skipped_samples() + std::max(replica_.counters.skipped_samples + uncounted, std::ssize(known_));
  std::int64_t all = task.skipped_samples() + task.train_data().size();
  for (const EvaluationSet& set : task.evaluation_sets()) all += set.data->size();
  if (!too_many_are_bad(bad, all, replica_.settings.max_bad_share)) return;
  throw AgreedFailure{kExitBadInput,
                      text(bad, " of ", counted(all, "sample"), " cannot be used, which is over the limit of ",
                           replica_.settings.max_bad_share * 100,
                           "%. Raise --max-bad-share to continue, or mend or remove them and choose another --out. "
                           "The latest is ",
                           latest_)};
}

}  // namespace lockstep
