#include "worker/trainer/candidate_scan.h"

#include "worker/agreement/together.h"
#include "worker/trainer/loader.h"

namespace lockstep {

bool scan_candidates(Replica& replica, Group& group, std::span<Ranking::Scores* const> scores,
                     const std::function<bool()>& stop_wanted) {
  constexpr std::int64_t kCandidatesAtOnce = 16384;
  Ranking& ranking = *replica.interfaces.ranking;
  const Dataset& candidates = ranking.candidates();
  for (std::int64_t first = 0; first < candidates.size(); first += kCandidatesAtOnce) {
    std::vector<Sample> samples;
    for (std::int64_t index = first; index < std::min(first + kCandidatesAtOnce, candidates.size()); ++index)
      samples.push_back({index, derive_seed(replica.settings.seed, SeedUse::kAugmentation, 0, index)});
    Batch block;
    const auto load = [&](RowRequest* request) {
      together(group.host, [&] {
        if (scores.empty()) return;
        block = candidates.load(samples);
        if (request != nullptr) request->declare(declared_ids(replica.model.sharded_tables(), block));
      });
    };
    group.rows ? group.rows->fetch_for_evaluation([&](RowRequest& request) { load(&request); }) : load(nullptr);
    together(group.host, [&] {
      if (scores.empty()) return;
      replica.compute.seed(samples.front().seed);
      const Autocast autocast{replica.compute.device().type(), replica.settings.precision};
      const at::Tensor embedded = ranking.embed_candidates(replica.compute.upload(std::move(block)));
      for (Ranking::Scores* each : scores) each->add(embedded, first);
    });
    std::int64_t stops = first + kCandidatesAtOnce < candidates.size() && stop_wanted() ? 1 : 0;
    group.host.sum(std::span{&stops, 1});
    if (stops > 0) return false;
  }
  return true;
}

}  // namespace lockstep
