#include "worker/trainer/evaluator.h"

#include <c10/util/ScopeExit.h>

#include <bit>
#include <set>

#include "worker/agreement/string_lists.h"
#include "worker/agreement/together.h"
#include "worker/trainer/candidate_scan.h"
#include "worker/trainer/evaluation_mode.h"

namespace lockstep {
namespace {

constexpr double kSecondsBetweenProgress = 10;

constexpr std::size_t kSamplesInAScan = 16384;  // For each rank. They share the cost of embedding the candidates.

}  // namespace

Evaluator::Evaluator(Replica& replica, Group& group, const Dataset& data, Log& log)
    : replica_(replica),
      group_(group),
      data_(data),
      log_(log),
      bad_samples_(data, replica, group, log),
      loader_(data, replica.compute, replica.settings.loader_threads, replica.model.sharded_tables()),
      rounds_(data, replica.settings, group, loader_),
      fitting_size_(evaluation_chunk_size(replica.settings)) {}

template <class Work>
auto Evaluator::on_good_samples(const MicroBatch& chunk, std::vector<BadSample>& bad, const Work& work) {
  std::optional<MicroBatch> rest;
  while (true) {
    try {
      return work(rest ? *rest : chunk);
    } catch (const BadSample& first) {
      if (!rest) rest = chunk;
      for (const BadSample& each : find_bad_samples(data_, rest->samples, first)) {
        std::erase_if(rest->samples, [&](const Sample& sample) { return sample.index == each.index(); });
        bad.push_back(each);
      }
    }
  }
}

void Evaluator::ChunkResult::add(const Tallies& more) {
  for (const auto& [name, tally] : more) {
    tallies[name].sum += tally.sum;
    tallies[name].weight += tally.weight;
  }
}

void Evaluator::ChunkResult::close_scores() {
  for (const auto& each : std::exchange(scores, {})) add(each->tallies());
}

void Evaluator::fetch_rows(std::span<const MicroBatch> chunks) {
  group_.rows->fetch_for_evaluation([&](RowRequest& request) {
    together(group_.host, [&] {
      std::vector<BadSample> found_again_later;
      for (const MicroBatch& chunk : chunks) {
        if (chunk.rank != group_.rank()) continue;
        on_good_samples(chunk, found_again_later, [&](const MicroBatch& good) {
          if (good.size() > 0) request.declare(loader_.ids_of(good));
        });
      }
    });
  });
}

bool Evaluator::finish_ranking(std::span<ChunkResult> results, const std::function<bool()>& stop_wanted) {
  std::vector<Ranking::Scores*> open;
  for (const ChunkResult& result : results) {
    for (const auto& each : result.scores) open.push_back(each.get());
  }
  if (!scan_candidates(replica_, group_, open, stop_wanted)) return false;
  together(group_.host, [&] { std::ranges::for_each(results, &ChunkResult::close_scores); });
  return true;
}

std::optional<Evaluation> Evaluator::run(const std::function<bool()>& stop_wanted) {
  std::optional<EvaluationMode> mode;
  const auto close_rows = c10::make_scope_exit([this] {
    if (group_.rows) group_.rows->close();
  });
  std::vector<ChunkResult> by_chunk;
  std::int64_t samples = 0;
  std::vector<BadSample> bad;
  gathered_.clear();
  gathered_index_.clear();
  Stopwatch since_progress;
  const std::size_t chunks_in_a_scan = group_.size() * kSamplesInAScan / evaluation_chunk_size(replica_.settings);
  std::size_t unranked = 0;
  for (std::int64_t number = 0;; ++number) {
    const EvaluationRounds::Round round = rounds_.begin(number);
    if (group_.rows) fetch_rows(round.chunks);
    together(group_.host, [&] {
      if (!mode) mode.emplace(replica_);
      for (const MicroBatch& chunk : round.chunks) {
        by_chunk.push_back(chunk.rank == group_.rank() ? evaluate_good_samples(chunk, bad) : ChunkResult{});
        by_chunk.back().first = chunk.first;
        samples += chunk.size();
      }
    });
    if (replica_.interfaces.ranking != nullptr && (round.is_last || by_chunk.size() - unranked >= chunks_in_a_scan)) {
      if (!finish_ranking(std::span{by_chunk}.subspan(unranked), stop_wanted)) return std::nullopt;
      unranked = by_chunk.size();
    }
    std::int64_t stops = stop_wanted() ? 1 : 0;
    group_.host.sum(std::span{&stops, 1});
    if (round.is_last) break;
    if (stops > 0) return std::nullopt;
    if (since_progress.seconds() < kSecondsBetweenProgress) continue;
    since_progress.lap();
    log_.info(data_.stream() != nullptr
                  ? text("Evaluating: ", counted(samples, "sample"), " so far.")
                  : text("Evaluating: ", 100 * samples / data_.size(), "% of ", counted(data_.size(), "sample"), "."));
  }
  Evaluation evaluation = total(std::move(by_chunk));
  evaluation.samples = samples;
  if (replica_.interfaces.script != nullptr) measure_gathered(evaluation);
  if (const std::int64_t left_out = std::ssize(bad_samples_.share(bad)); left_out > 0) {
    // Every evaluation meets the same bad samples, so only the run's first one counts them.
    const std::int64_t uncounted = replica_.counters.evaluated_at == 0 ? left_out : 0;
    bad_samples_.check_limit(uncounted);
    replica_.counters.skipped_samples += uncounted;
    evaluation.samples -= left_out;
  }
  return evaluation;
}

std::vector<std::string> Evaluator::metric_names() {
  const MicroBatch& first = rounds_.begin(0).chunks.front();
  std::vector<std::string> names;
  together(group_.host, [&] {
    if (group_.rank() != 0) return;
    const EvaluationMode mode{replica_};
    const FirstValuesOnly any_rows{replica_.model};
    std::vector<BadSample> bad;
    ChunkResult result = evaluate_good_samples(first, bad);
    result.close_scores();
    for (const auto& [name, tally] : result.tallies) names.push_back(name);
  });
  return names;
}

Evaluator::ChunkResult Evaluator::evaluate_good_samples(const MicroBatch& chunk, std::vector<BadSample>& bad) {
  return on_good_samples(chunk, bad, [this](const MicroBatch& good) { return evaluate(good); });
}

Evaluator::ChunkResult Evaluator::evaluate(const MicroBatch& chunk) {
  ChunkResult result;
  for (std::span<const Sample> rest{chunk.samples}; !rest.empty();) {
    const std::span<const Sample> part = rest.first(std::min(std::ssize(rest), fitting_size_));
    try {
      const Batch batch = part.size() == chunk.samples.size() ? loader_.take(chunk) : loader_.load_now(part);
      replica_.compute.seed(part.front().seed);
      const Autocast autocast{replica_.compute.device().type(), replica_.settings.precision};
      const Tallies tallies = replica_.task.evaluate(batch);
      if (Ranking* const ranking = replica_.interfaces.ranking) result.scores.push_back(ranking->begin_scores(batch));
      result.add(tallies);
      replica_.watch.revert_writes();
      Script* const script = replica_.interfaces.script;
      if (const std::string kept = script != nullptr ? script->take_gathered() : ""; !kept.empty()) {
        gathered_ += kept;
        gathered_index_.push_back(std::to_string(chunk.first + chunk.size() - std::ssize(rest)));
        gathered_index_.push_back(std::to_string(kept.size()));
      }
      rest = rest.subspan(part.size());
    } catch (const std::exception& error) {
      replica_.watch.revert_writes();
      if (!is_out_of_memory(error) || part.size() == 1) throw;
      fitting_size_ = std::ssize(part) / 2;
      loader_.expect({});
    }
  }
  return result;
}

// A rank learns a metric's function only by evaluating a batch, so the first rank that gathered anything calls them.
void Evaluator::measure_gathered(Evaluation& evaluation) {
  const std::vector<std::string> by_rank = group_.host.all_gather(std::exchange(gathered_, {}));
  const auto first = std::ranges::find_if(by_rank, [](const std::string& kept) { return !kept.empty(); });
  if (first == by_rank.end()) return;
  const auto measurer = static_cast<int>(first - by_rank.begin());
  const auto indices = all_gather_strings(group_.host, gathered_index_);

  std::vector<std::string> results;  // Each metric's name, then the bits of its value.
  together(group_.host, [&] {
    if (group_.rank() != measurer) return;
    std::map<std::int64_t, std::string> by_position;
    for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
      for (std::size_t at = 0, offset = 0; at + 1 < indices[rank].size(); at += 2) {
        const std::size_t length = std::stoull(indices[rank][at + 1]);
        by_position[std::stoll(indices[rank][at])] = by_rank[rank].substr(offset, length);
        offset += length;
      }
    }
    std::vector<std::string> in_order;
    in_order.reserve(by_position.size());
    for (auto& [position, kept] : by_position) in_order.push_back(std::move(kept));
    for (const auto& [name, value] : replica_.interfaces.script->measure_gathered(in_order)) {
      results.insert(results.end(), {name, std::to_string(std::bit_cast<std::uint64_t>(value))});
    }
  });
  results = unpack_strings(group_.host.broadcast(pack_strings(results), measurer));
  for (std::size_t at = 0; at + 1 < results.size(); at += 2) {
    evaluation.metrics[results[at]] = std::bit_cast<double>(std::stoull(results[at + 1]));
  }
}

Evaluation Evaluator::total(std::vector<ChunkResult> by_chunk) {
  std::ranges::sort(by_chunk, {}, &ChunkResult::first);
  // The names are shared first, because a rank that got no chunk does not know them.
  std::set<std::string> names;
  for (const ChunkResult& result : by_chunk) {
    for (const auto& [name, tally] : result.tallies) names.insert(name);
  }
  const std::vector<std::string> mine(names.begin(), names.end());
  for (const auto& theirs : all_gather_strings(group_.host, mine)) names.insert(theirs.begin(), theirs.end());

  Evaluation evaluation;
  for (const std::string& name : names) {
    std::vector<double> slots;
    for (const auto& [first, tallies, scores] : by_chunk) {
      const Tally tally = tallies.contains(name) ? tallies.at(name) : Tally{};
      slots.insert(slots.end(), {tally.sum, tally.weight});
    }
    group_.host.sum(slots);
    Tally all;
    for (std::size_t at = 0; at < slots.size(); at += 2) all = {all.sum + slots[at], all.weight + slots[at + 1]};
    evaluation.metrics[name] = all.sum / all.weight;
  }
  return evaluation;
}

}  // namespace lockstep
