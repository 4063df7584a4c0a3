// A group's figures, in the shapes that users read.
#pragma once

#include "coordinator/status/report.h"
#include "worker/report/records.h"
#include "worker/status/group_watch.h"

namespace lockstep::status {

std::vector<RankRecord> rank_records(const GroupWatch& group);
void fill_in(Report& report, const GroupWatch& group);  // Its ranks, tables, verdict and pace.

}  // namespace lockstep::status
