// Turns a group's latest snapshot into the per-rank metrics of summary.json and of the status page.
#pragma once

#include "coordinator/status/report.h"
#include "worker/report/records.h"
#include "worker/status/group_stats.h"

namespace lockstep::status {

std::vector<RankRecord> rank_records(const GroupStats& group);
void fill_report(Report& report, const GroupStats& group);  // Sets its ranks, tables, verdict and speed.

}  // namespace lockstep::status
