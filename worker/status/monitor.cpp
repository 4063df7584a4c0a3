#include "worker/status/monitor.h"

#include <cmath>

#include "base/text.h"
#include "worker/compute/card_gauge.h"
#include "worker/membership/launch.h"
#include "worker/report/metrics_json.h"
#include "worker/status/group_stats.h"
#include "worker/status/metric_history.h"
#include "worker/status/nccl_log.h"
#include "worker/status/publisher.h"
#include "worker/status/rank_metrics.h"
#include "worker/status/tracer.h"
#include "worker/status/verdict_debouncer.h"
#include "worker/trainer/group.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

using status::GroupStats;

class Monitor::State {
 public:
  State(Member& member, Log& log) : member_(member), log_(log), publisher_(log) {
    if (const std::optional<int> gpu = member.gpu()) {
      nccl_log_.emplace();
      gauge_.emplace(pci_bus_id_of(*gpu));
    }
  }

  void joined(Trainer& trainer, const std::filesystem::path* folder) {
    Replica& replica = trainer.replica();
    if (std::exchange(trainer_, &trainer) == nullptr) {
      replica.clock.restart();
      since_snapshot_.lap();
      tracer_.emplace(replica.clock);
    }
    replica.clock.enter(Phase::kOther);
    replica.clock.settle(replica.clock.lap());  // Time from before this group must not count as waiting.
    static_cast<void>(replica.clock.take_agreed_seconds());
    write_to(folder);
    history_.continue_after(replica.counters.step, publisher_.earlier_report());
    describe_job();

    // Leave the bytes that measured the link out of bytes_sent.
    bytes_before_group_ = mine_.bytes_sent - bytes_sent_in_group();
    group_.emplace(trainer.communicator(), trainer.host(), job_info(), declared_tables());
    tracer_->joined(trainer.communicator(), replica.settings.trace, replica.counters.step);
    take_snapshot(GroupStats::Range::kRecentSteps);
    publish("training");
  }

  void after_step(const StepRecord& step) {
    history_.add(step);
    mine_.speeds += trainer_->own_speed();
    report_.step = step.step;
    report_.epoch = step.epoch;
    report_.lr = step.lr;
    report_.scalars = step.scalars;
    report_.scalars["grad_norm"] = step.grad_norm;
    report_.loss = std::isfinite(step.loss) ? std::optional{step.loss} : std::nullopt;
    if (tracer_->after_step(step.step)) finish_trace();
    const double seconds = trainer_->replica().clock.take_agreed_seconds();
    if (!group_->count_step(seconds, trainer_->group().tables->traffic())) return;
    take_snapshot(GroupStats::Range::kRecentSteps);
    if (const auto& verdict = group_->verdict(); verdict && debouncer_.should_log(*verdict)) {
      log_verdict(*verdict);
      status::add_event(report_.events, text("At step ", step.step, ": ", verdict->text));
    }
    publish("training");
  }

  // A short evaluation gets no report of its own, since the next snapshot follows within a second.
  void before_evaluation() {
    if (group_ && evaluations_are_long_) publish("evaluating");
    since_evaluation_began_.lap();
  }

  void after_evaluation(std::int64_t step, const Evaluation& evaluation) {
    if (!group_) return;
    evaluations_are_long_ = since_evaluation_began_.seconds() > 1;
    group_->count_evaluation();
    history_.add(step, evaluation);
    if (report_.state == "evaluating") publish("training");
  }

  void complete(Summary& summary) {
    trainer_->replica().compute.kernels().synchronize();
    finish_trace();
    take_snapshot(GroupStats::Range::kAllSteps);
    summary.ranks = status::rank_records(*group_);
    summary.verdict = verdict();
    summary.tables = group_->job().tables;
    if (summary.verdict) log_verdict(*summary.verdict);
    if (is_writer_ && summary.status == RunStatus::kFinished && tracer_->missed_range()) {
      log_.warn(text("there is no trace, as --trace ", trainer_->replica().settings.trace, " names no step made here"));
    }
  }

  [[nodiscard]] std::optional<status::Verdict> verdict() const { return group_ ? group_->verdict() : std::nullopt; }

  void end(const Summary& summary, const std::filesystem::path& folder) {
    if (!group_) return;
    write_to(&folder);
    history_.continue_after(summary.steps, publisher_.earlier_report());
    report_.step = summary.steps;
    report_.reason = summary.reason;
    if (member_.rank() != 0) report_.listen = "off";  // A rank that saves for a lost rank 0 serves no page.
    publish(name_of(summary.status));
  }

  void write_to(const std::filesystem::path* folder) {
    is_writer_ = folder != nullptr;
    publisher_.write_to(is_writer_ ? std::optional{*folder} : std::nullopt);
  }

 private:
  void describe_job() {
    const Replica& replica = trainer_->replica();
    report_.listen = replica.settings.status_listen;
    report_.model = replica.settings.model;
    report_.out = replica.settings.out;
    report_.device = c10::DeviceTypeName(replica.compute.device().type(), /*lower_case=*/true);
    report_.transport = trainer_->communicator().transport();
    report_.workers = trainer_->communicator().size();
    report_.step = replica.counters.step;
    report_.last_step = trainer_->last_step();
    add_membership_events();
    status::add_event(report_.events, text("Training with ", counted(report_.workers, "worker"), " from step ",
                                           replica.counters.step + 1, "."));
  }

  void add_membership_events() {
    const std::vector<std::string> before = std::exchange(membership_events_, member_.events());
    auto known = std::min(std::ssize(before), std::ssize(membership_events_));  // The oldest may have been dropped.
    while (!std::equal(before.end() - known, before.end(), membership_events_.begin())) --known;
    for (; known < std::ssize(membership_events_); ++known)
      status::add_event(report_.events, membership_events_[known]);
  }

  [[nodiscard]] status::JobInfo job_info() const {
    status::JobInfo job{.settings = trainer_->replica().settings,
                        .on_gpus = member_.gpu().has_value(),
                        .transport = report_.transport,
                        .nccl_network = nccl_log_ ? nccl_log_->network() : "",
                        .link = trainer_->group().link};
    for (int rank = 0; rank < report_.workers; ++rank) job.hosts.push_back(member_.host(rank));
    return job;
  }

  [[nodiscard]] status::TableStats declared_tables() const {
    status::TableStats tables;
    const Replica& replica = trainer_->replica();
    for (const Parameter& table : replica.model.tables()) {
      tables.declare(table.name, table.tensor.size(0), table.tensor.numel() * size_of(replica.accumulator->type()));
    }
    return tables;
  }

  void take_snapshot(GroupStats::Range range) {
    Replica& replica = trainer_->replica();
    const double elapsed = since_snapshot_.lap();
    mine_.seconds = replica.clock.seconds();
    mine_.wall_seconds += elapsed;
    mine_.samples = static_cast<double>(trainer_->own_samples());
    mine_.bytes_sent = bytes_before_group_ + bytes_sent_in_group();
    mine_.peak_memory_bytes = static_cast<double>(replica.compute.memory().peak);
    mine_.loading_seconds = trainer_->loading_seconds();
    mine_.cores = member_.cores();
    mine_.threads = static_cast<double>(replica.settings.threads);
    mine_.loader_threads = static_cast<double>(replica.settings.loader_threads);
    const status::CardUse gpu = (gauge_ ? gauge_->read() : std::nullopt).value_or(status::CardUse{});
    mine_.card_busy_seconds += gpu.utilisation * elapsed;
    mine_.card_used_bytes = static_cast<double>(gpu.memory_used_bytes);
    mine_.card_bytes = static_cast<double>(gpu.memory_total_bytes);
    if (replica.shards) measure_shards(*replica.shards, trainer_->group().rows);
    group_->take_snapshot(replica.counters.step, mine_, range);
    // Leave the snapshot's own traffic, which may include measuring the links, out of bytes_sent.
    bytes_before_group_ = mine_.bytes_sent - bytes_sent_in_group();
  }

  void measure_shards(const ShardedState& state, const std::optional<ShardedRows>& rows) {
    mine_.shard_rows = static_cast<double>(state.rows());
    mine_.shard_bytes = static_cast<double>(state.bytes());
    mine_.shards = 0;
    double all = 0;
    double most = 0;
    for (int shard = 0; shard < state.count(); ++shard) {
      if (!state.holds(shard)) continue;
      ++mine_.shards;
      const double asked = rows ? static_cast<double>(rows->rows_asked_by_shard()[shard]) : 0;
      all += asked;
      if (asked > most) std::tie(most, mine_.hottest_shard) = std::pair{asked, shard};
    }
    mine_.hottest_load = all > 0 ? most * mine_.shards / all : 0;
  }

  [[nodiscard]] double bytes_sent_in_group() const {
    return static_cast<double>(trainer_->communicator().bytes_sent());
  }

  void log_verdict(const status::Verdict& verdict) {
    if (!is_writer_) return;
    log_.info(verdict.text);
    for (const std::string& note : verdict.notes) log_.info("  " + note);
  }

  void finish_trace() {
    if (const auto trace = tracer_->finish(trainer_->communicator(), group_->job().hosts))
      publisher_.save_trace(*trace);
  }

  void publish(const char* state) {
    report_.state = state;
    if (!is_writer_) return;
    add_membership_events();
    status::fill_report(report_, *group_);
    report_.curves = history_.curves();
    report_.evaluations = history_.evaluations();
    if (member_.coordinator_is_elsewhere()) {
      member_.publish(publisher_.save_for_coordinator(report_));
    } else {
      publisher_.save_and_serve(report_);
    }
  }

  Member& member_;
  Log& log_;
  std::optional<status::NcclLog> nccl_log_;
  std::optional<CardGauge> gauge_;
  Trainer* trainer_ = nullptr;
  bool is_writer_ = false;

  status::RankFigures mine_;
  double bytes_before_group_ = 0;
  Stopwatch since_snapshot_;
  Stopwatch since_evaluation_began_;
  bool evaluations_are_long_ = true;
  std::optional<GroupStats> group_;
  std::optional<status::Tracer> tracer_;

  status::VerdictDebouncer debouncer_;
  status::MetricHistory history_;
  status::Report report_;
  std::vector<std::string> membership_events_;
  status::Publisher publisher_;
};

Monitor::Monitor(Member& member, Log& log) : state_(std::make_unique<State>(member, log)) {}
Monitor::~Monitor() = default;

void Monitor::joined(Trainer& trainer, const std::filesystem::path* folder) { state_->joined(trainer, folder); }
void Monitor::after_step(const StepRecord& step) { state_->after_step(step); }
void Monitor::complete(Summary& summary) { state_->complete(summary); }
void Monitor::before_evaluation() { state_->before_evaluation(); }
void Monitor::after_evaluation(std::int64_t step, const Evaluation& evaluation) {
  state_->after_evaluation(step, evaluation);
}
void Monitor::end(const Summary& summary, const std::filesystem::path& folder) { state_->end(summary, folder); }
void Monitor::write_to(const std::filesystem::path* folder) { state_->write_to(folder); }
std::optional<status::Verdict> Monitor::verdict() const { return state_->verdict(); }

}  // namespace lockstep
