#include "zoo/speech/readers/alphabet.h"

#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <stdexcept>

namespace lockstep {
namespace {

icu::UnicodeString from_utf8(std::string_view text) {
  return icu::UnicodeString::fromUTF8({text.data(), static_cast<std::int32_t>(text.size())});
}

std::u32string points_of(const icu::UnicodeString& text) {
  std::u32string points;
  for (std::int32_t at = 0; at < text.length(); at = text.moveIndex32(at, 1)) {
    points += static_cast<char32_t>(text.char32At(at));
  }
  return points;
}

icu::UnicodeString from_points(std::u32string_view points) {
  icu::UnicodeString text;
  for (const char32_t point : points) text.append(static_cast<UChar32>(point));
  return text;
}

std::string utf8_of(const icu::UnicodeString& text) {
  std::string bytes;
  text.toUTF8String(bytes);
  return bytes;
}

icu::UnicodeString composed(const icu::UnicodeString& text) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* const nfc = icu::Normalizer2::getNFCInstance(status);
  icu::UnicodeString result = U_SUCCESS(status) ? nfc->normalize(text, status) : icu::UnicodeString{};
  if (U_FAILURE(status)) throw std::runtime_error{std::string{"ICU cannot normalise text: "} + u_errorName(status)};
  return result;
}

bool is_of(char32_t point, std::uint32_t categories) {
  return (U_GET_GC_MASK(static_cast<UChar32>(point)) & categories) != 0;
}

// The zero-width joiner and non-joiner are kept, because they are part of Persian and Indic spelling.
bool is_invisible(char32_t point) {
  return is_of(point, U_GC_CC_MASK | U_GC_CF_MASK) && point != U'\u200c' && point != U'\u200d' &&
         !u_isUWhiteSpace(static_cast<UChar32>(point));
}

// Whether the code point is an apostrophe, or Catalan's middle dot, between two letters.
bool joins_a_word(const std::u32string& points, std::size_t at) {
  constexpr std::uint32_t kLetters = U_GC_L_MASK | U_GC_M_MASK;
  return (points[at] == U'\'' || points[at] == U'\u00b7') && at > 0 && at + 1 < points.size() &&
         is_of(points[at - 1], kLetters) && is_of(points[at + 1], kLetters);
}

// Wide punctuation is dropped without leaving a space, because Chinese and Japanese use no spaces.
bool is_wide(char32_t point) {
  const std::int32_t width = u_getIntPropertyValue(static_cast<UChar32>(point), UCHAR_EAST_ASIAN_WIDTH);
  return width == U_EA_WIDE || width == U_EA_FULLWIDTH;
}

}  // namespace

std::string normalised(std::string_view text, TextRules rules) {
  icu::UnicodeString cased = composed(from_utf8(text));
  if (!rules.keep_case) cased.toLower(icu::Locale::getRoot());
  std::u32string points = points_of(cased);
  std::erase_if(points, is_invisible);
  std::ranges::replace(points, U'\u2019', U'\'');

  std::u32string kept;
  bool after_gap = false;
  for (std::size_t at = 0; at < points.size(); ++at) {
    const char32_t point = points[at];
    if (u_isUWhiteSpace(static_cast<UChar32>(point))) {
      after_gap = true;
    } else if (!rules.keep_punctuation && is_of(point, U_GC_P_MASK) && !joins_a_word(points, at)) {
      after_gap = after_gap || !is_wide(point);
    } else {
      if (after_gap && !kept.empty()) kept += U' ';
      kept += point;
      after_gap = false;
    }
  }
  // Compose again, because a dropped character may have stood between a letter and its accent.
  return utf8_of(composed(from_points(kept)));
}

std::u32string code_points(std::string_view utf8) { return points_of(from_utf8(utf8)); }

void Alphabet::add(std::string_view text) {
  for (const char32_t letter : code_points(text)) {
    const auto place = std::ranges::lower_bound(letters_, letter);
    if (place == letters_.end() || *place != letter) letters_.insert(place, letter);
  }
}

std::string Alphabet::letters() const { return utf8_of(from_points(letters_)); }

std::vector<std::string> Alphabet::each_letter() const {
  std::vector<std::string> all;
  for (std::int32_t number = 1; number < size(); ++number) all.push_back(decode({&number, 1}));
  return all;
}

std::vector<std::int32_t> Alphabet::encode(std::string_view text) const {
  std::vector<std::int32_t> numbers;
  for (const char32_t letter : code_points(text)) {
    const auto place = std::ranges::lower_bound(letters_, letter);
    if (place != letters_.end() && *place == letter) {
      numbers.push_back(static_cast<std::int32_t>(place - letters_.begin()) + 1);
    }
  }
  return numbers;
}

std::string Alphabet::lacking(std::string_view text) const {
  std::u32string lacked;
  for (const char32_t letter : code_points(text)) {
    if (!std::ranges::binary_search(letters_, letter) && lacked.find(letter) == std::u32string::npos) lacked += letter;
  }
  return utf8_of(from_points(lacked));
}

std::string Alphabet::decode(std::span<const std::int32_t> numbers) const {
  std::u32string points;
  for (const std::int32_t number : numbers) points += letters_.at(number - 1);
  return utf8_of(from_points(points));
}

}  // namespace lockstep
