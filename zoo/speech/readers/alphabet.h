// Normalises transcripts in any script, and maps their letters to numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

struct TextRules {
  bool keep_case = false;
  bool keep_punctuation = false;  // An apostrophe inside a word is always kept.
};

// UTF-8 in Unicode's composed form (NFC), without control characters, and with single spaces between words.
std::string normalised(std::string_view text, TextRules rules);

std::u32string code_points(std::string_view utf8);

// Code points in ascending order, numbered from 1. Zero is left to the model: CTC's blank, or padding.
class Alphabet {
 public:
  Alphabet() = default;
  explicit Alphabet(std::string_view letters) { add(letters); }

  void add(std::string_view text);  // May change the numbers of the existing letters.

  [[nodiscard]] std::int64_t size() const { return std::ssize(letters_) + 1; }  // Counts zero too.
  [[nodiscard]] std::string letters() const;                                    // What the constructor takes.
  [[nodiscard]] std::vector<std::string> each_letter() const;

  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const;  // Skips unknown letters.
  [[nodiscard]] std::string lacking(std::string_view text) const;               // Each unknown letter, once.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> numbers) const;

 private:
  std::u32string letters_;
};

}  // namespace lockstep
