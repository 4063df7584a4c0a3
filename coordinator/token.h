// The secret that a job's processes share. It never goes into a log, the run's folder or a command line.
#pragma once

#include "base/log.h"
#include "base/secret.h"

namespace lockstep {

inline constexpr const char* kTokenVariable = "LOCKSTEP_TOKEN";
inline constexpr const char* kTokenMetadata = "lockstep-token-bin";

// The token in `file` if one is named, and else `variable`, the value of LOCKSTEP_TOKEN. Space around it does not
// count. Throws InputError.
std::string read_token(std::string_view variable, const std::string& file, Log& log);

// The key with which one group's data connections authenticate. It is derived one-way from the token and the group's
// `nonce`, so tapping a data connection gives no access to the coordinator.
std::string derive_key(std::string_view token, std::string_view nonce);

}  // namespace lockstep
