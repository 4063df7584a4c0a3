// The status page, as one file that needs no other. Both take a report as JSON.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::status {

std::string live_page(std::string_view report);  // The page keeps fetching status.json from its server.
std::string saved_page(std::string_view report);

}  // namespace lockstep::status
