// Decodes CTC scores into letters, and counts the errors of a transcript. Class 0 is the blank.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace lockstep {

// The fewest frames that CTC needs: one for each letter, and a blank between two equal letters.
std::int64_t frames_needed(std::u32string_view letters);

// `log_probabilities` is [frames, classes]. A width of 1 is greedy decoding. A larger width runs a prefix beam search,
// which sums over the alignments of each transcript.
std::vector<std::int32_t> decode_ctc(std::span<const float> log_probabilities, std::size_t classes, std::size_t width);

// The edit distance, and the length of the reference.
struct EditDistance {
  std::int64_t edits = 0;
  std::int64_t length = 0;
};
EditDistance letter_errors(std::u32string_view reference, std::u32string_view hypothesis);
EditDistance word_errors(std::u32string_view reference, std::u32string_view hypothesis);  // Splits at spaces.

}  // namespace lockstep
