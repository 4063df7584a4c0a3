#pragma once

#include <string>

#include "bench/collectives/harness.h"

namespace lockstep {

std::string as_table(const BenchReport& report);
std::string as_json(const BenchReport& report);  // One object, on one line.

}  // namespace lockstep
