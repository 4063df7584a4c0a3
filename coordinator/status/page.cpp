#include "coordinator/status/page.h"

#include "base/text.h"

namespace lockstep::status {
namespace {

constexpr std::string_view kPage =
#include "coordinator/status/page.inc"
    ;
constexpr std::string_view kGap = "{{report}}";

std::string page_with(std::string_view report, bool live) {
  // Inside a script element only "<" matters to HTML, and in JSON it can only be in a string, so it can be escaped.
  std::string escaped_report;
  for (const char letter : report) {
    if (letter == '<') {
      escaped_report += "\\u003c";
    } else {
      escaped_report += letter;
    }
  }
  const std::size_t gap = kPage.find(kGap);
  return text(kPage.substr(0, gap), R"({"live":)", live ? "true" : "false", R"(,"report":)", escaped_report, "}",
              kPage.substr(gap + kGap.size()));
}

}  // namespace

std::string live_page(std::string_view report) { return page_with(report, true); }

std::string saved_page(std::string_view report) { return page_with(report, false); }

}  // namespace lockstep::status
