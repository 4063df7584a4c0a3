#pragma once

#include <string>
#include <string_view>

namespace lockstep {

std::string random_token();

// Takes the same time wherever the first difference lies.
bool same_token(std::string_view offered, std::string_view expected);

}  // namespace lockstep
