#include "coordinator/explanations.h"

#include <map>
#include <utility>
#include <vector>

#include "base/ranks.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kMostNamed = 4;

std::string describe_positions(std::span<const WorkerPosition> ranks) {
  std::map<std::pair<std::int64_t, std::string>, std::vector<int>> by_place;
  for (const WorkerPosition& rank : ranks) {
    by_place[{rank.progress.step(), describe(rank.progress)}].push_back(rank.worker.rank());
  }
  std::vector<std::string> places;
  places.reserve(by_place.size());
  for (const auto& [place, there] : by_place) places.push_back(text(name_ranks(there), " in ", place.second));
  return joined(places, "; ");
}

// The rest of a collective's error is advice about the awaited rank, which misleads if that rank was only waiting too.
std::string first_sentence(const std::string& error) {
  const std::size_t stop = error.find(". ");
  return stop == std::string::npos ? error : error.substr(0, stop + 1);
}

}  // namespace

std::string describe(const proto::Worker& worker) {
  if (worker.rank() < 0) return text("the worker on ", worker.host(), " (pid ", worker.pid(), ")");
  return text("rank ", worker.rank(), " (", worker.host(), ", pid ", worker.pid(), ")");
}

std::string describe(const proto::Progress& progress) {
  if (progress.phase().empty()) return "start-up";
  return text("step ", progress.step(), " (", progress.phase(), ")");
}

std::string explain_death(const std::string& who, const proto::Progress& last) {
  return text(who, " died; it was last seen in ", describe(last),
              ". Read its output; if it left none, it may have been killed for lack of memory.");
}

std::string explain_silence(const std::string& who, const proto::Progress& last, Seconds silence) {
  return text(who, " has been silent for ", decimal(silence.count(), 1), " s; it was last seen in ", describe(last),
              ". It is frozen or cut off; if its host is only overloaded, raise --timeout.");
}

proto::Ending make_ending(proto::Ending::Cause cause, const std::string& explanation) {
  proto::Ending ending;
  ending.set_cause(cause);
  ending.set_explanation(explanation);
  return ending;
}

proto::ToWorker ending_message(proto::Ending ending) {
  proto::ToWorker message;
  *message.mutable_ending() = std::move(ending);
  return message;
}

proto::Ending explain_stall(std::span<const WorkerPosition> ranks, std::span<const int> late, int reporter,
                            const std::string& error) {
  proto::Ending ending;
  ending.set_cause(proto::Ending::STALLED);
  std::vector<std::string> named;
  for (const int rank : late) {
    const auto& [worker, progress] = ranks[rank];
    *ending.add_at_fault() = worker;
    if (named.size() < kMostNamed) {
      named.push_back(text(describe(worker), " is alive but behind, in ", describe(progress)));
    }
  }
  const std::string gave_up = text("Positions: ", describe_positions(ranks), ". Rank ", reporter, " gave up: ");
  ending.set_explanation(named.empty()
                             ? text("all ranks are alive and none is behind. ", gave_up, error)
                             : text(joined(named, "; "), ". If that work is only slow, raise --stall-timeout. ",
                                    gave_up, first_sentence(error)));
  return ending;
}

}  // namespace lockstep
