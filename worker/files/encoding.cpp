#include "worker/files/encoding.h"

#include <uchardet.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <memory>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

// ICU is the one to know UTF-16 without a byte-order mark, and UTF-8 with a damaged byte.
std::string unicode_form_of(std::string_view sample) {
  constexpr int kMostlyValid = 25;  // ICU's confidence in text with a few invalid characters.
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector{ucsdet_open(&status)};
  ucsdet_setText(detector.getAlias(), sample.data(), static_cast<std::int32_t>(sample.size()), &status);
  std::int32_t count = 0;
  const UCharsetMatch** const matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  for (const UCharsetMatch* match : std::span{matches, static_cast<std::size_t>(count)}) {
    const std::string_view name = ucsdet_getName(match, &status);
    const int least = name == kUtf8 ? kMostlyValid : kMostlyValid + 1;
    if (name.starts_with("UTF-") && ucsdet_getConfidence(match, &status) >= least) return std::string{name};
  }
  return "";
}

// uchardet is the one to know a code page from a few names. Latin ones cannot be told apart that way, so what is not
// listed here is read as the commonest of them. Each is decoded as the superset that Windows writes.
std::string code_page_of(std::string_view sample) {
  constexpr auto kCodePages =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"ASCII", ""},
                                                                    {"UTF-8", kUtf8},
                                                                    {"SHIFT_JIS", "CP932"},
                                                                    {"EUC-JP", "EUC-JP"},
                                                                    {"GB18030", "GB18030"},
                                                                    {"BIG5", "CP950"},
                                                                    {"UHC", "CP949"},
                                                                    {"WINDOWS-1251", "WINDOWS-1251"},
                                                                    {"MAC-CYRILLIC", "WINDOWS-1251"},
                                                                    {"KOI8-R", "KOI8-R"}});
  const std::unique_ptr<uchardet, void (*)(uchardet_t)> detector{uchardet_new(), uchardet_delete};
  uchardet_handle_data(detector.get(), sample.data(), sample.size());
  uchardet_data_end(detector.get());
  const auto* const known = std::ranges::find(kCodePages, std::string_view{uchardet_get_charset(detector.get())},
                                              [](const auto& entry) { return entry.first; });
  if (known == kCodePages.end()) return std::string{kWestern};
  // Another alphabet shows in many different bytes. Without them, uchardet takes the ÇÃ of CONCEIÇÃO for Korean.
  constexpr std::size_t kLeastDistinctBytes = 6;
  std::bitset<256> seen;
  for (const char byte : sample) seen.set(static_cast<unsigned char>(byte));
  const bool is_code_page = !known->second.empty() && known->second != kUtf8;
  return std::string{is_code_page && (seen >> 128).count() < kLeastDistinctBytes ? kWestern : known->second};
}

}  // namespace

std::string encoding_of(std::string_view sample) {
  std::string form = unicode_form_of(sample);
  // ICU knows UTF-16 by Latin letters in its first 30 bytes, which a header in another script does not have.
  if (const std::size_t row = sample.find(std::string_view{"\n\0", 2}); form.empty() && row != std::string_view::npos) {
    form = unicode_form_of(sample.substr(row / 2 * 2));
  }

  return form.empty() ? code_page_of(sample) : form;
}

TextDecoder::TextDecoder(std::string encoding)
    : encoding_(std::move(encoding)), handle_(iconv_open("UTF-8", encoding_.c_str())) {
  if (reinterpret_cast<std::intptr_t>(handle_) == -1) {
    throw InputError{
        text("must be a name that iconv knows, such as CP932, GBK or WINDOWS-1251, not ", in_quotes(encoding_))};
  }
}

std::size_t TextDecoder::append(std::string_view from, std::string& to) {
  const std::size_t had = to.size();
  std::size_t capacity = 4 * (from.size() + 1);  // Some decoders hold a character back until the next call.
  to.resize(had + capacity);
  char* source = const_cast<char*>(from.data());  // iconv does not write through it.
  char* target = to.data() + had;
  std::size_t left = from.size();
  iconv(handle_, &source, &left, &target, &capacity);
  to.resize(to.size() - capacity);
  return from.size() - left;
}

}  // namespace lockstep
