#pragma once

#include "coordinator/status/report.h"

namespace lockstep::status {

std::string to_prometheus(const Report& report);  // In the text format, version 0.0.4.

}  // namespace lockstep::status
