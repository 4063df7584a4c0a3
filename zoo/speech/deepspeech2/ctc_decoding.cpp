#include "zoo/speech/deepspeech2/ctc_decoding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

namespace lockstep {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

double log_sum(double left, double right) {
  const auto [less, more] = std::minmax(left, right);
  return less == kMinusInfinity ? more : more + std::log1p(std::exp(less - more));
}

std::vector<std::int32_t> best_path(std::span<const float> rest, std::size_t classes) {
  std::vector<std::int32_t> letters;
  for (std::int32_t before = 0; !rest.empty(); rest = rest.subspan(classes)) {
    const auto best = static_cast<std::int32_t>(std::ranges::max_element(rest.first(classes)) - rest.begin());
    if (best != 0 && best != before) letters.push_back(best);
    before = best;
  }
  return letters;
}

// Prefixes form a tree, so that extending one costs the same however long it is.
class BeamSearch {
 public:
  BeamSearch(std::size_t classes, std::size_t width) : width_(width), likely_(classes - 1) {}

  void advance(std::span<const float> frame) {
    std::iota(likely_.begin(), likely_.end(), 1);
    const auto tried = likely_.begin() + static_cast<std::ptrdiff_t>(std::min(width_, likely_.size()));
    std::ranges::partial_sort(likely_, tried, std::greater{}, [&](std::int32_t letter) { return frame[letter]; });

    std::map<Prefix, LogProbability> next;
    for (const auto& [prefix, probability] : beam_) {
      LogProbability& same = next[prefix];
      same.after_blank = log_sum(same.after_blank, probability.total() + frame[0]);
      same.after_letter = log_sum(same.after_letter, probability.after_letter + frame[prefix.last]);
      const std::size_t node = node_of(prefix);
      for (const std::int32_t letter : std::span{likely_.begin(), tried}) {
        double& longer = next[{node, letter}].after_letter;
        longer =
            log_sum(longer, (letter == prefix.last ? probability.after_blank : probability.total()) + frame[letter]);
      }
    }
    keep_best(next);
  }

  [[nodiscard]] std::vector<std::int32_t> best() const {
    std::vector<std::int32_t> letters;
    for (Prefix prefix = beam_.front().first; prefix.last != 0; prefix = nodes_[prefix.parent]) {
      letters.push_back(prefix.last);
    }
    std::ranges::reverse(letters);
    return letters;
  }

 private:
  struct Prefix {
    std::size_t parent = 0;  // The node of all but the last letter.
    std::int32_t last = 0;   // Zero for the empty prefix.
    auto operator<=>(const Prefix&) const = default;
  };

  // A prefix's log probability, split by whether its alignments end in a blank or in a letter.
  struct LogProbability {
    double after_blank = kMinusInfinity;
    double after_letter = kMinusInfinity;
    [[nodiscard]] double total() const { return log_sum(after_blank, after_letter); }
  };

  std::size_t node_of(const Prefix& prefix) {
    const auto [found, is_new] = numbers_.try_emplace(prefix, nodes_.size());
    if (is_new) nodes_.push_back(prefix);
    return found->second;
  }

  void keep_best(const std::map<Prefix, LogProbability>& candidates) {
    std::vector<std::pair<double, Prefix>> ranked;
    ranked.reserve(candidates.size());
    for (const auto& [prefix, probability] : candidates) ranked.emplace_back(-probability.total(), prefix);
    const auto kept = ranked.begin() + static_cast<std::ptrdiff_t>(std::min(width_, ranked.size()));
    std::partial_sort(ranked.begin(), kept, ranked.end());
    beam_.clear();
    for (const auto& [cost, prefix] : std::span{ranked.begin(), kept})
      beam_.emplace_back(prefix, candidates.at(prefix));
  }

  std::size_t width_;
  std::vector<std::int32_t> likely_;
  std::vector<std::pair<Prefix, LogProbability>> beam_{
      {Prefix{}, LogProbability{.after_blank = 0}}};  // The best first.
  std::vector<Prefix> nodes_;
  std::map<Prefix, std::size_t> numbers_;
};

template <class Sequence>
EditDistance errors_between(const Sequence& reference, const Sequence& hypothesis) {
  std::vector<std::int64_t> row(hypothesis.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const auto& item : reference) {
    std::int64_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::int64_t replacing = diagonal + (item == hypothesis[at - 1] ? 0 : 1);
      diagonal = row[at];
      row[at] = std::min({replacing, row[at] + 1, row[at - 1] + 1});
    }
  }
  return {row.back(), std::ssize(reference)};
}

std::vector<std::u32string_view> words_of(std::u32string_view rest) {
  std::vector<std::u32string_view> words;
  while (!rest.empty()) {
    const std::size_t length = std::min(rest.find(U' '), rest.size());
    if (length > 0) words.push_back(rest.substr(0, length));
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return words;
}

}  // namespace

std::int64_t frames_needed(std::u32string_view letters) {
  std::int64_t frames = std::ssize(letters);
  for (std::size_t at = 1; at < letters.size(); ++at) frames += letters[at] == letters[at - 1] ? 1 : 0;
  return frames;
}

std::vector<std::int32_t> decode_ctc(std::span<const float> log_probabilities, std::size_t classes, std::size_t width) {
  // A model that has diverged gives NaNs, which cannot be sorted.
  const auto is_nan = [](float value) { return std::isnan(value); };
  if (std::ranges::any_of(log_probabilities, is_nan)) return {};
  if (width <= 1) return best_path(log_probabilities, classes);
  BeamSearch search{classes, width};
  for (auto rest = log_probabilities; !rest.empty(); rest = rest.subspan(classes)) search.advance(rest.first(classes));
  return search.best();
}

EditDistance letter_errors(std::u32string_view reference, std::u32string_view hypothesis) {
  return errors_between(reference, hypothesis);
}

EditDistance word_errors(std::u32string_view reference, std::u32string_view hypothesis) {
  return errors_between(words_of(reference), words_of(hypothesis));
}

}  // namespace lockstep
