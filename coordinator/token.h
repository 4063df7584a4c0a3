// The secret that a job's processes share. It never goes into a log, a file or a command line.
#pragma once

#include <string>
#include <string_view>

namespace lockstep {

inline constexpr const char* kTokenVariable = "LOCKSTEP_TOKEN";
inline constexpr const char* kTokenMetadata = "lockstep-token-bin";

std::string random_token();

// Takes the same time wherever the first difference lies.
bool same_token(std::string_view offered, std::string_view expected);

}  // namespace lockstep
