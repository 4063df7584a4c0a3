#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <numeric>

#include "base/random.h"
#include "zoo/speech/deepspeech2/ctc_decoding.h"
#include "zoo/speech/deepspeech2/speech_features.h"

namespace lockstep {
namespace {

using Letters = std::vector<std::int32_t>;

std::vector<float> logs_of(std::vector<float> values) {
  for (float& value : values) value = std::log(value);
  return values;
}

Letters likeliest_by_trying_every_path(const std::vector<float>& chances, int classes) {
  const int frames = static_cast<int>(chances.size()) / classes;
  std::map<Letters, double> totals;
  for (int path = 0; path < std::lround(std::pow(classes, frames)); ++path) {
    Letters letters;
    double chance = 1;
    for (int frame = 0, rest = path, before = 0; frame < frames; ++frame, before = rest % classes, rest /= classes) {
      chance *= chances[(frame * classes) + (rest % classes)];
      if (rest % classes != 0 && rest % classes != before) letters.push_back(rest % classes);
    }
    totals[letters] += chance;
  }
  return std::ranges::max_element(totals, {}, [](const auto& entry) { return entry.second; })->first;
}

TEST(Decoding, GreedyMergesRepeatsUnlessABlankSeparatesThem) {
  const std::vector<float> scores{0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1};
  EXPECT_EQ(decode_ctc(scores, 3, 1), (Letters{1, 1, 2}));
  EXPECT_EQ(frames_needed(U"aab"), 4);
}

TEST(Decoding, ABeamAddsUpAlignments) {
  const std::vector<float> scores = logs_of({0.6F, 0.4F, 0.6F, 0.4F});
  EXPECT_EQ(decode_ctc(scores, 2, 1), Letters{});
  EXPECT_EQ(decode_ctc(scores, 2, 2), Letters{1});
}

TEST(Decoding, AWideBeamFindsTheLikeliestTranscript) {
  Random random{1};
  for (int round = 0; round < 100; ++round) {
    std::vector<float> chances(3 * (1 + random.below(6)));
    for (float& chance : chances) chance = static_cast<float>(0.01 + random.unit());
    ASSERT_EQ(decode_ctc(logs_of(chances), 3, 128), likeliest_by_trying_every_path(chances, 3));
  }
}

TEST(Decoding, ErrorsAreEditsOfWordsAndOfLetters) {
  EXPECT_EQ(letter_errors(U"kitten", U"sitting").edits, 3);
  EXPECT_EQ(letter_errors(U"語語", U"").edits, 2);
  const EditDistance words = word_errors(U"the cat sat on it", U"a cat on it now");
  EXPECT_EQ(words.edits, 3);
  EXPECT_EQ(words.length, 5);
}

constexpr int kMels = 20;
constexpr int kFrames = 50;

// Each frame holds its own number, from 1.
std::vector<float> augmented(const SpecAugment& augment, std::uint64_t seed) {
  std::vector<float> features;
  for (int frame = 1; frame <= kFrames; ++frame) features.insert(features.end(), kMels, static_cast<float>(frame));
  augment.apply(features, kMels, seed);
  return features;
}

TEST(SpecAugment, MasksReachTheirStatedWidthsAndFollowTheSeed) {
  const SpecAugment bands{.frequency_masks = 1, .frequency_mask_share = 0.25};
  const SpecAugment times{.time_masks = 1, .time_mask_share = 0.2};
  std::ptrdiff_t most_by_bands = 0;
  std::ptrdiff_t most_by_times = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    most_by_bands = std::max(most_by_bands, std::ranges::count(augmented(bands, seed), 0));
    most_by_times = std::max(most_by_times, std::ranges::count(augmented(times, seed), 0));
    EXPECT_EQ(augmented(times, seed), augmented(times, seed));
    EXPECT_EQ(augmented({}, seed), augmented({}, 0));
  }
  EXPECT_EQ(most_by_bands, 5 * kFrames);
  EXPECT_EQ(most_by_times, 10 * kMels);
}

TEST(SpecAugment, AWarpKeepsTheOrderAndMovesNoFrameFarther) {
  const std::vector<float> plain = augmented({}, 0);
  float farthest = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const std::vector<float> warped = augmented({.time_warp = 4}, seed);
    EXPECT_TRUE(std::ranges::is_sorted(warped));
    for (std::size_t at = 0; at < plain.size(); ++at) farthest = std::max(farthest, std::abs(warped[at] - plain[at]));
  }
  EXPECT_NEAR(farthest, 4, 1e-4);
}

}  // namespace
}  // namespace lockstep
