#include "coordinator/status/page.h"

#include "base/text.h"

namespace lockstep::status {
namespace {

constexpr std::string_view kPage =
#include "coordinator/status/page.inc"
    ;
constexpr std::string_view kGap = "{{report}}";

std::string page_with(std::string_view report, bool live) {
  std::string inert;  // Within a script element only "<" means anything to HTML, and in JSON it is always in a string.
  for (const char letter : report) {
    if (letter == '<') {
      inert += "\\u003c";
    } else {
      inert += letter;
    }
  }
  const std::size_t gap = kPage.find(kGap);
  return text(kPage.substr(0, gap), R"({"live":)", live ? "true" : "false", R"(,"report":)", inert, "}",
              kPage.substr(gap + kGap.size()));
}

}  // namespace

std::string live_page(std::string_view report) { return page_with(report, true); }

std::string saved_page(std::string_view report) { return page_with(report, false); }

}  // namespace lockstep::status
