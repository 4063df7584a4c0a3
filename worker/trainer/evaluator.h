// Spreads the evaluation set over the workers in chunks that do not depend on their number, and adds the chunks up in
// order. So each sample counts once, and the metrics are the same on any number of workers.
#pragma once

#include "worker/report/records.h"
#include "worker/trainer/bad_samples.h"
#include "worker/trainer/evaluation_rounds.h"

namespace lockstep {

class Evaluator {
 public:
  // `log` is silent on all ranks but one.
  Evaluator(Replica& replica, Group& group, const Dataset& data, Log& log);

  // Collective. Uses the averaged weights, if there are any. Returns nothing if a rank asked to stop meanwhile.
  std::optional<Evaluation> run(const std::function<bool()>& stop_wanted);

  std::vector<std::string> metric_names();  // Collective. Rank 0 gets those that the first chunk gives.

 private:
  struct ChunkResult {
    std::int64_t first = 0;
    Tallies tallies;
    std::vector<std::unique_ptr<Ranking::Scores>> scores;  // Until they have met all candidates.

    void add(const Tallies& more);
    void close_scores();
  };

  template <class Work>
  auto on_good_samples(const MicroBatch& chunk, std::vector<BadSample>& bad, const Work& work);
  void fetch_rows(std::span<const MicroBatch> chunks);
  ChunkResult evaluate(const MicroBatch& chunk);
  ChunkResult evaluate_good_samples(const MicroBatch& chunk, std::vector<BadSample>& bad);
  bool finish_ranking(std::span<ChunkResult> results, const std::function<bool()>& stop_wanted);
  void measure_gathered(Evaluation& evaluation);
  Evaluation total(std::vector<ChunkResult> by_chunk);

  Replica& replica_;
  Group& group_;
  const Dataset& data_;
  Log& log_;
  BadSamples bad_samples_;
  Loader loader_;
  EvaluationRounds rounds_;
  // This rank's parts for Script::measure_gathered(), end to end, and each one's position in the set and length. The
  // parts are not packed into a string list, since together they may exceed protobuf's limit of 2 GiB.
  std::string gathered_;
  std::vector<std::string> gathered_index_;
  std::int64_t fitting_size_;  // Samples per pass. Lowered when memory runs out.
};

}  // namespace lockstep
