// The secret that a job's processes share. It never goes into a log, a file or a command line.
#pragma once

#include "base/secret.h"

namespace lockstep {

inline constexpr const char* kTokenVariable = "LOCKSTEP_TOKEN";
inline constexpr const char* kTokenMetadata = "lockstep-token-bin";

}  // namespace lockstep
