// From CTC's scores to letters, and how far those are from the truth. Class 0 is the blank.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace lockstep {

// A letter takes a frame, and a blank must part two that are the same.
std::int64_t frames_needed(std::u32string_view letters);

// `log_probabilities` is [frames, classes]. A width of 1 takes each frame's best class. A wider one is a prefix beam
// search, which adds up all the alignments of a transcript.
std::vector<std::int32_t> decode_ctc(std::span<const float> log_probabilities, std::size_t classes, std::size_t width);

// The fewest substitutions, insertions and deletions, beside the reference's length.
struct Errors {
  std::int64_t edits = 0;
  std::int64_t length = 0;
};
Errors letter_errors(std::u32string_view reference, std::u32string_view heard);
Errors word_errors(std::u32string_view reference, std::u32string_view heard);  // Spaces part words.

}  // namespace lockstep
