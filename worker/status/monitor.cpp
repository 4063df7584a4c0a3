#include "worker/status/monitor.h"

#include <cmath>

#include "base/text.h"
#include "worker/compute/card_gauge.h"
#include "worker/membership/launch.h"
#include "worker/report/json_records.h"
#include "worker/status/announcer.h"
#include "worker/status/group_watch.h"
#include "worker/status/history.h"
#include "worker/status/nccl_log.h"
#include "worker/status/publisher.h"
#include "worker/status/rank_reports.h"
#include "worker/status/tracer.h"
#include "worker/trainer/group.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

using status::GroupWatch;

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
      since_figures_.lap();
      tracer_.emplace(replica.clock);
    }
    replica.clock.enter(Phase::kOther);
    replica.clock.settle(replica.clock.lap());  // What went before this group is nobody's wait.
    static_cast<void>(replica.clock.take_agreed_seconds());
    write_to(folder);
    history_.continue_after(replica.counters.step, publisher_.earlier_report());
    describe_job();

    // The link was measured with as many bytes as its speed called for, which are not the run's.
    bytes_before_group_ = mine_.bytes_sent - bytes_sent_in_group();
    group_.emplace(trainer.communicator(), trainer.host(), circumstances(), declared_tables());
    tracer_->joined(trainer.communicator(), replica.settings.trace, replica.counters.step);
    look(GroupWatch::Over::kRecentSteps);
    publish("training");
  }

  void after_step(const StepRecord& step) {
    history_.add(step);
    report_.step = step.step;
    report_.epoch = step.epoch;
    report_.lr = step.lr;
    report_.loss = std::isfinite(step.loss) ? std::optional{step.loss} : std::nullopt;
    if (tracer_->after_step(step.step)) finish_trace();
    const double seconds = trainer_->replica().clock.take_agreed_seconds();
    if (!group_->count_step(seconds, trainer_->group().tables->traffic())) return;
    look(GroupWatch::Over::kRecentSteps);
    if (const auto& verdict = group_->verdict(); verdict && announcer_.is_news(*verdict)) {
      tell(*verdict);
      status::add_event(report_.events, text("At step ", step.step, ": ", verdict->text));
    }
    publish("training");
  }

  // The next look tells of a brief evaluation soon enough.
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
    look(GroupWatch::Over::kAllSteps);
    summary.ranks = status::rank_records(*group_);
    summary.verdict = verdict();
    summary.tables = group_->job().tables;
    if (summary.verdict) tell(*summary.verdict);
    if (speaks_ && summary.status == RunStatus::kFinished && tracer_->passed_over()) {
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
    if (member_.rank() != 0) report_.listen = "off";  // It only saves what rank 0 no longer can.
    publish(name_of(summary.status));
  }

  void write_to(const std::filesystem::path* folder) {
    speaks_ = folder != nullptr;
    publisher_.write_to(speaks_ ? std::optional{*folder} : std::nullopt);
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
    note_membership();
    status::add_event(report_.events, text("Training with ", counted(report_.workers, "worker"), " from step ",
                                           replica.counters.step + 1, "."));
  }

  void note_membership() {
    const std::vector<std::string> before = std::exchange(membership_, member_.events());
    auto known = std::min(std::ssize(before), std::ssize(membership_));  // The oldest may have given way.
    while (!std::equal(before.end() - known, before.end(), membership_.begin())) --known;
    for (; known < std::ssize(membership_); ++known) status::add_event(report_.events, membership_[known]);
  }

  [[nodiscard]] status::Circumstances circumstances() const {
    status::Circumstances job{.settings = trainer_->replica().settings,
                              .on_gpus = member_.gpu().has_value(),
                              .transport = report_.transport,
                              .nccl_network = nccl_log_ ? nccl_log_->network() : "",
                              .link = trainer_->group().link};
    for (int rank = 0; rank < report_.workers; ++rank) job.hosts.push_back(member_.host(rank));
    return job;
  }

  [[nodiscard]] status::TableTally declared_tables() const {
    status::TableTally tally;
    const Replica& replica = trainer_->replica();
    for (const Parameter& table : replica.model.tables()) {
      tally.declare(table.name, table.tensor.size(0), table.tensor.numel() * size_of(replica.accumulator->type()));
    }
    return tally;
  }

  void look(GroupWatch::Over over) {
    Replica& replica = trainer_->replica();
    const double elapsed = since_figures_.lap();
    mine_.seconds = replica.clock.seconds();
    mine_.wall_seconds += elapsed;
    mine_.samples = static_cast<double>(trainer_->own_samples());
    mine_.bytes_sent = bytes_before_group_ + bytes_sent_in_group();
    mine_.peak_memory_bytes = static_cast<double>(replica.compute.memory().peak);
    mine_.loading_seconds = trainer_->loading_seconds();
    mine_.speed = trainer_->own_speed();
    mine_.cores = member_.cores();
    mine_.threads = static_cast<double>(replica.settings.threads);
    mine_.loader_threads = static_cast<double>(replica.settings.loader_threads);
    const status::CardUse card = (gauge_ ? gauge_->read() : std::nullopt).value_or(status::CardUse{});
    mine_.card_busy_seconds += card.utilisation * elapsed;
    mine_.card_used_bytes = static_cast<double>(card.memory_used_bytes);
    mine_.card_bytes = static_cast<double>(card.memory_total_bytes);
    group_->look(replica.counters.step, mine_, over);
    bytes_before_group_ = mine_.bytes_sent - bytes_sent_in_group();  // Nor are a look's, which may survey the links.
  }

  [[nodiscard]] double bytes_sent_in_group() const {
    return static_cast<double>(trainer_->communicator().bytes_sent());
  }

  void tell(const status::Verdict& verdict) {
    if (!speaks_) return;
    log_.info(verdict.text);
    for (const std::string& note : verdict.notes) log_.info("  " + note);
  }

  void finish_trace() {
    if (const auto trace = tracer_->finish(trainer_->communicator(), group_->job().hosts))
      publisher_.save_trace(*trace);
  }

  void publish(const char* state) {
    report_.state = state;
    if (!speaks_) return;
    note_membership();
    status::fill_in(report_, *group_);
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
  bool speaks_ = false;

  status::RankFigures mine_;
  double bytes_before_group_ = 0;
  Stopwatch since_figures_;
  Stopwatch since_evaluation_began_;
  bool evaluations_are_long_ = true;
  std::optional<GroupWatch> group_;
  std::optional<status::Tracer> tracer_;

  status::Announcer announcer_;
  status::History history_;
  status::Report report_;
  std::vector<std::string> membership_;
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
void Monitor::drop_folder() { state_->write_to(nullptr); }
std::optional<status::Verdict> Monitor::verdict() const { return state_->verdict(); }

}  // namespace lockstep
