#pragma once

#include <string>
#include <string_view>

namespace lockstep {

std::string random_token();

// Compares in constant time, so that timing does not reveal the token.
bool same_token(std::string_view offered, std::string_view expected);

}  // namespace lockstep
