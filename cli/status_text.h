#pragma once

#include "coordinator/status/report.h"

namespace lockstep {

std::string status_text(const status::Report& report);  // For a terminal: it holds no control character but newlines.

}  // namespace lockstep
