#include "coordinator/status/prometheus.h"

#include <cmath>
#include <iomanip>
#include <utility>

#include "base/text.h"

namespace lockstep::status {
namespace {

using Labels = std::vector<std::pair<const char*, std::string>>;

std::string escaped(std::string_view raw) {
  std::string value;
  for (const char letter : raw) {
    if (letter == '\\' || letter == '"' || letter == '\n') value += '\\';
    value += letter == '\n' ? 'n' : letter;
  }
  return value;
}

// A metric's HELP and TYPE lines are written with its first sample, so a metric without samples does not appear.
class Exposition {
 public:
  Exposition& metric(std::string_view name, std::string_view help) {
    name_ = text("lockstep_", name);
    heading_ =
        text("# HELP ", name_, " ", help, "\n# TYPE ", name_, name.ends_with("_total") ? " counter\n" : " gauge\n");
    return *this;
  }

  void sample(auto number, const Labels& labels = {}) {
    std::vector<std::string> pairs;
    for (const auto& [label, value] : labels) pairs.push_back(text(label, "=\"", escaped(value), '"'));
    const auto value = static_cast<double>(number);
    text_ += text(std::exchange(heading_, ""), name_, pairs.empty() ? "" : text("{", joined(pairs, ","), "}"), " ",
                  std::isfinite(value) ? text(std::setprecision(15), value) : "NaN", "\n");
  }

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string name_;
  std::string heading_;
  std::string text_;
};

void add_job(Exposition& out, const Report& report) {
  out.metric("state", "1 for the state that the job is in.");
  for (const char* state : {"starting", "training", "evaluating", "finished", "stopped", "failed"}) {
    out.sample(report.state == state, {{"state", state}});
  }
  out.metric("report_age_seconds", "Time since the job last reported.").sample(report.age_seconds);
  out.metric("workers", "Workers in the group.").sample(report.workers);
  if (report.workers == 0) return;
  out.metric("job_info", "What is trained, and how.")
      .sample(
          1,
          {{"model", report.model}, {"out", report.out}, {"device", report.device}, {"transport", report.transport}});
  out.metric("step", "Steps done.").sample(report.step);
  out.metric("last_step", "The step with which the run ends, or 0 if that is unknown.").sample(report.last_step);
  out.metric("epoch", "The epoch of the latest step, from 1.").sample(report.epoch);
  if (report.loss) out.metric("loss", "The training loss of the latest step.").sample(*report.loss);
  out.metric("learning_rate", "The learning rate of the latest step.").sample(report.lr);
  out.metric("step_seconds", "The mean time of recent steps.").sample(report.step_ms / 1e3);
  out.metric("samples_per_second", "Recent throughput, over all workers.").sample(report.samples_per_second);
  if (!report.scalars.empty()) {
    out.metric("scalar", "The gradient's norm, and a script's own scalars, in the latest step.");
    for (const auto& [name, value] : report.scalars) out.sample(value, {{"name", name}});
  }
  if (!report.evaluations.empty()) {
    out.metric("evaluation", "The metrics of the latest evaluation.");
    for (const auto& [name, value] : report.evaluations.back().metrics) out.sample(value, {{"metric", name}});
  }
  if (!report.verdict) return;
  out.metric("bound", "1 for what bounds the job.");
  for (const char* bound : {"compute", "input", "communication", "straggler", "launch"}) {
    out.sample(report.verdict->bound == bound, {{"bound", bound}});
  }
  out.metric("bound_ratio", "The share of a step that goes to that cause.").sample(report.verdict->share);
  if (report.verdict->rank)
    out.metric("rank_at_fault", "The rank that the verdict names.").sample(*report.verdict->rank);
}

void add_ranks(Exposition& out, const std::vector<RankReport>& ranks) {
  const auto labels_of = [](const RankReport& rank) { return Labels{{"rank", text(rank.rank)}, {"host", rank.host}}; };
  out.metric("phase_seconds_total", "Where a rank's time has gone.");
  for (const RankReport& rank : ranks) {
    for (const auto& [phase, seconds] : rank.seconds) {
      Labels labels = labels_of(rank);
      labels.emplace_back("phase", phase);
      out.sample(seconds, labels);
    }
  }
  const auto of_ranks = [&](const char* name, const char* help, auto field) {
    out.metric(name, help);
    for (const RankReport& rank : ranks) out.sample(rank.*field, labels_of(rank));
  };
  of_ranks("samples_total", "Samples that a rank has trained on.", &RankReport::samples);
  of_ranks("sent_bytes_total", "Payload that a rank has sent.", &RankReport::bytes_sent);
  of_ranks("peak_memory_bytes", "The most that a rank's tensors have taken.", &RankReport::peak_memory_bytes);
  const auto of_some = [&](auto part, const char* name, const char* help, auto field) {
    out.metric(name, help);
    for (const RankReport& rank : ranks) {
      if (const auto& figures = rank.*part) out.sample((*figures).*field, labels_of(rank));
    }
  };
  constexpr auto kCard = &RankReport::gpu;
  of_some(kCard, "gpu_utilisation_ratio", "The share of the time in which a kernel ran.", &CardUse::utilisation);
  of_some(kCard, "gpu_memory_used_bytes", "The card's memory in use, by any process.", &CardUse::memory_used_bytes);
  of_some(kCard, "gpu_memory_bytes", "All of the card's memory.", &CardUse::memory_total_bytes);
  constexpr auto kHeld = &RankReport::held;
  of_some(kHeld, "shard_rows", "Rows of sharded tables that a rank holds.", &ShardUse::rows);
  of_some(kHeld, "shard_bytes", "The memory of a rank's shards.", &ShardUse::bytes);
  of_some(kHeld, "hottest_shard_ratio", "The load on a rank's hottest shard, over its mean.", &ShardUse::hottest_load);
}

void add_tables(Exposition& out, const std::vector<TableUse>& tables) {
  const auto of_tables = [&](const char* name, const char* help, double TableUse::* field) {
    out.metric(name, help);
    for (const TableUse& table : tables) out.sample(table.*field, {{"table", table.name}});
  };
  of_tables("table_rows_touched", "Rows of a table that a rank touches in a step.", &TableUse::rows_touched);
  of_tables("table_sent_bytes", "What a rank sends for a table in a step.", &TableUse::bytes_sent);
  of_tables("table_dense_bytes", "What it would send if the table travelled whole.", &TableUse::bytes_if_dense);
}

}  // namespace

std::string to_prometheus(const Report& report) {
  Exposition out;
  add_job(out, report);
  add_ranks(out, report.ranks);
  add_tables(out, report.tables);
  return out.take();
}

}  // namespace lockstep::status
