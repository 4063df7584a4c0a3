#include "worker/trainer/evaluator.h"

#include <iomanip>
#include <set>
#include <sstream>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/trainer/evaluation_mode.h"

namespace lockstep {
namespace {

constexpr std::int64_t kLargestChunk = 128;
constexpr std::size_t kChunksBetweenVotes = 8;  // For each rank. Bounds how long a request to stop waits.

std::int64_t chunk_size(const Settings& settings) {
  return settings.micro_batch > 0 ? settings.micro_batch : std::min(settings.batch, kLargestChunk);
}

std::vector<MicroBatch> chunks_of(const Dataset& data, const Settings& settings, int ranks) {
  std::vector<CostedSample> samples;
  samples.reserve(data.size());
  for (std::int64_t index = 0; index < data.size(); ++index) {
    samples.push_back({{index, derive_seed(settings.seed, SeedUse::kAugmentation, 0, index)}, data.cost(index)});
  }
  return cut_and_deal(std::move(samples), {.fixed_size = chunk_size(settings), .ranks = std::vector<Capacity>(ranks)});
}

}  // namespace

Evaluator::Evaluator(Replica& replica, Group& group, const Dataset& data, Log& log)
    : replica_(replica),
      group_(group),
      data_(data),
      bad_samples_(data, replica, group, log),
      loader_(data, replica.compute, replica.settings.loader_threads),
      chunks_(std::make_shared<const std::vector<MicroBatch>>(chunks_of(data, replica.settings, group.size()))),
      fitting_size_(chunk_size(replica.settings)) {}

std::optional<Evaluation> Evaluator::run(const std::function<bool()>& stop_wanted) {
  const std::vector<MicroBatch>& chunks = *chunks_;
  std::vector<Loader::Request> mine;
  for (const MicroBatch& chunk : chunks) {
    if (chunk.rank == group_.rank()) mine.emplace_back(chunks_, &chunk);
  }
  loader_.expect(mine);

  std::optional<EvaluationMode> mode;
  std::vector<Tallies> by_chunk(chunks.size());
  std::vector<BadSample> bad;
  gathered_.clear();
  const std::size_t round = kChunksBetweenVotes * group_.size();
  for (std::size_t first = 0; first < chunks.size(); first += round) {
    together(group_.host, [&] {
      if (!mode) mode.emplace(replica_);
      for (std::size_t at = first; at < std::min(first + round, chunks.size()); ++at) {
        if (chunks[at].rank == group_.rank()) by_chunk[at] = evaluate_good_samples(chunks[at], bad);
      }
    });
    std::int64_t stops = stop_wanted() ? 1 : 0;
    group_.host.sum(std::span{&stops, 1});
    if (stops > 0 && first + round < chunks.size()) return std::nullopt;
  }
  Evaluation evaluation = total(by_chunk);
  if (replica_.interfaces.script != nullptr) measure_gathered(evaluation);
  evaluation.samples -= settle(bad);
  return evaluation;
}

Tallies Evaluator::evaluate_good_samples(const MicroBatch& chunk, std::vector<BadSample>& bad) {
  std::optional<MicroBatch> rest;
  while (true) {
    try {
      return evaluate(rest ? *rest : chunk);
    } catch (const BadSample& first) {
      if (!rest) rest = chunk;
      for (const BadSample& each : bad_among(data_, rest->samples, first)) {
        std::erase_if(rest->samples, [&](const Sample& sample) { return sample.index == each.index(); });
        bad.push_back(each);
      }
    }
  }
}

// Returns how many samples all ranks have left out. Every evaluation meets them, and the run's first counts them.
std::int64_t Evaluator::settle(std::span<const BadSample> mine) {
  const std::int64_t left_out = std::ssize(bad_samples_.share(mine));
  if (left_out == 0) return 0;
  const std::int64_t uncounted = replica_.counters.evaluated_at == 0 ? left_out : 0;
  bad_samples_.check_limit(uncounted);
  replica_.counters.skipped_samples += uncounted;
  return left_out;
}

Tallies Evaluator::evaluate(const MicroBatch& chunk) {
  Tallies tallies;
  for (std::span<const Sample> rest{chunk.samples}; !rest.empty();) {
    const std::span<const Sample> part = rest.first(std::min(std::ssize(rest), fitting_size_));
    try {
      const Batch batch = part.size() == chunk.samples.size() ? loader_.take(chunk) : loader_.load_now(part);
      replica_.compute.seed(part.front().seed);
      const Autocast autocast{replica_.compute.device().type(), replica_.settings.precision};
      for (const auto& [name, tally] : replica_.task.evaluate(batch)) {
        tallies[name].sum += tally.sum;
        tallies[name].weight += tally.weight;
      }
      replica_.watch.take_back();
      if (const std::string kept =
              replica_.interfaces.script != nullptr ? replica_.interfaces.script->take_gathered() : "";
          !kept.empty()) {
        gathered_ += text(chunk.first + chunk.size() - std::ssize(rest), " ", kept.size(), ":", kept);
      }
      rest = rest.subspan(part.size());
    } catch (const std::exception& error) {
      replica_.watch.take_back();
      if (!is_out_of_memory(error) || part.size() == 1) throw;
      fitting_size_ = std::ssize(part) / 2;
      loader_.expect({});
    }
  }
  return tallies;
}

// The first rank that kept anything has met the metrics' functions, so it is the one that calls them.
void Evaluator::measure_gathered(Evaluation& evaluation) {
  const std::vector<std::string> by_rank = group_.host.all_gather(std::exchange(gathered_, {}));
  const auto first = std::ranges::find_if(by_rank, [](const std::string& kept) { return !kept.empty(); });
  if (first == by_rank.end()) return;
  const auto measurer = static_cast<int>(first - by_rank.begin());

  std::string results;
  together(group_.host, [&] {
    if (group_.rank() != measurer) return;
    std::map<std::int64_t, std::string> by_place;
    std::istringstream in{joined(by_rank, "")};
    std::size_t bytes = 0;
    for (std::int64_t place = 0; in >> place >> bytes && in.ignore();) {
      by_place[place].resize(bytes);
      in.read(by_place[place].data(), static_cast<std::streamsize>(bytes));
    }
    std::vector<std::string> in_order;
    in_order.reserve(by_place.size());
    for (auto& [place, kept] : by_place) in_order.push_back(std::move(kept));
    for (const auto& [name, value] : replica_.interfaces.script->measure_gathered(in_order)) {
      results += text(std::quoted(name), std::bit_cast<std::uint64_t>(value));
    }
  });
  std::istringstream in{group_.host.broadcast(results, measurer)};
  std::uint64_t bits = 0;
  for (std::string name; in >> std::quoted(name) >> bits;) evaluation.metrics[name] = std::bit_cast<double>(bits);
}

Evaluation Evaluator::total(const std::vector<Tallies>& by_chunk) {
  // A rank that got no chunk has yet to learn the metrics' names.
  std::set<std::string> names;
  for (const Tallies& tallies : by_chunk) {
    for (const auto& [name, tally] : tallies) names.insert(name);
  }
  for (const std::string& theirs : group_.host.all_gather(joined(names, "\n"))) {
    std::istringstream lines{theirs};
    for (std::string name; std::getline(lines, name);) names.insert(name);
  }

  Evaluation evaluation{.samples = chunks_->back().first + chunks_->back().size()};
  for (const std::string& name : names) {
    std::vector<double> slots;
    for (const Tallies& tallies : by_chunk) {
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
