#include "worker/trainer/trainer.h"

#include <list>
#include "base/error.h"

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/plan/balancer.h"
#include "worker/plan/schedule.h"
#include "worker/state/replica_check.h"
#include "worker/trainer/block_fetcher.h"
#include "worker/trainer/data_plan.h"
#include "worker/trainer/evaluator.h"
#include "worker/trainer/step.h"

namespace lockstep {
namespace {

constexpr std::int64_t kMostSkippedInARow = 20;
constexpr std::int64_t kSkipsExplained = 10;  // Finding the samples costs a forward pass for each.
constexpr std::int64_t kUnusedParameterCheckStep = 100;

constexpr std::int64_t kShortBatchesInARow = 20;

}  // namespace

struct Trainer::GroupState {
  GroupState(std::unique_ptr<Communicator> communicator, std::vector<int> host_of_rank, Replica& replica,
             const BatchPlan& plan, std::int64_t last_step, Log& own_log)
      : log(communicator->rank() == 0 ? own_log : silent),
        group(std::move(communicator), replica, std::move(host_of_rank), log),
        planner(plan,
                {.fixed_size = replica.settings.micro_batch,
                 .least = plan.least,
                 .ranks = std::vector<Capacity>(group.size()),
                 .partitions = plan.partitions,
                 .keeps_partitions_whole = replica.task.train_data().stream() != nullptr},
                [&data = replica.task.train_data()](std::int64_t index) { return data.cost(index); }),
        // A rank that took over part of a stream would have to read it from the start.
        balancer(planner, replica.settings.balance && !planner.rule().keeps_partitions_whole),
        step(replica, group, planner, last_step, log) {}

  SilentLog silent;
  Log& log;  // Silent except on rank 0, for messages that are the same on all ranks.
  Group group;
  Planner planner;
  Balancer balancer;
  Step step;
  std::optional<StreamCursor> cursor;
  std::optional<BlockFetcher> fetcher;
  std::list<std::pair<std::string, Evaluator>> evaluators;  // Each with the prefix of its metrics' names.
  std::int64_t steps = 0;
  std::int64_t skips = 0;
  std::int64_t short_batches = 0;
  bool logged_speeds = false;
  bool logged_equal_shares = false;
};

Trainer::Trainer(const Settings& settings, Task& task, Compute& compute, Log& log)
    : replica_(settings, task, compute),
      log_(log),
      stream_(task.train_data().stream()),
      plan_(plan_data(settings, task, replica_.updater->is_built_in())),
      last_step_(settings.steps > 0 || stream_ != nullptr ? settings.steps
                                                          : settings.epochs * plan_.steps_per_epoch()) {
  if (replica_.interfaces.sample_loss == nullptr && replica_.interfaces.batch_wide_loss == nullptr) {
    throw InputError{"the task has no loss: derive it from SampleLoss or BatchWideLoss too"};
  }
  task.set_training(true);
  if (replica_.interfaces.script != nullptr)
    replica_.interfaces.script->show_gradients_with([this] { state_->step.show_gradients(); });
}

Trainer::~Trainer() = default;

bool Trainer::is_at_last_step() const {
  const Counters& counters = replica_.counters;
  return last_step_ > 0 ? counters.step >= last_step_ : counters.stream_epochs >= replica_.settings.epochs;
}

bool Trainer::ends_an_epoch() const {
  const Counters& counters = replica_.counters;
  return stream_ != nullptr ? counters.step == counters.stream_epoch_began
                            : counters.step % plan_.steps_per_epoch() == 0;
}

void Trainer::leave() { state_.reset(); }

void Trainer::join(std::unique_ptr<Communicator> communicator, std::vector<int> host_of_rank) {
  leave();
  replica_.gathered_averages.clear();
  state_ =
      std::make_unique<GroupState>(std::move(communicator), std::move(host_of_rank), replica_, plan_, last_step_, log_);
  const Group& group = state_->group;
  if (plan_.block_order) state_->fetcher.emplace(replica_.task.train_data(), state_->planner, group.rank(), last_step_);
  if (group.size() == 1) return;
  state_->log.detail(text("A link takes ", decimal(group.link.latency_seconds * 1e6, 1), " us and carries ",
                          byte_size(static_cast<std::uint64_t>(group.link.bytes_per_second)),
                          " a second; buckets hold ", byte_size(group.bucket_bytes), "."));
}

void Trainer::prepare_input(std::int64_t step) {
  GroupState& state = *state_;
  if (state.fetcher) {
    replica_.clock.enter(Phase::kInput);
    state.fetcher->before_step(step);
  }
  if (stream_ == nullptr) return;
  if (!state.cursor) {
    state.cursor.emplace(*stream_, StreamPlan::Rules{plan_.partitions, plan_.least, plan_.drop_last, plan_.seed},
                         state.planner.rule(), host(), state.group.rank(), &replica_.clock);
  }
  const std::int64_t epoch = replica_.counters.stream_epochs + 1;
  const std::int64_t began = replica_.counters.stream_epoch_began;
  if (state.cursor->move_to(epoch, step - began - 1)) state.planner.follow(state.cursor->plan(), began);
  if (state.cursor->plan().has_samples(step - began - 1)) return;
  throw AgreedFailure{kExitBadInput, step > began + 1
                                         ? text("the stream has become shorter: it no longer reaches step ", step)
                                         : text("the stream has no samples in epoch ", epoch,
                                                plan_.drop_last ? ", or a partition has too few for --drop-last" : "")};
}

StepRecord Trainer::step(const StopWanted& stop_wanted) {
  const Stopwatch stopwatch;
  const std::int64_t step = replica_.counters.step + 1;
  const double rate = replica_.updater->learning_rate(learning_rate(replica_.settings, step, last_step_));
  const double share = replica_.updater->is_built_in() ? schedule_share(replica_.settings, step, last_step_) : 1;
  std::optional<ShardGroup>& shards = state_->group.shards;
  replica_.gathered_averages.clear();
  if (shards && state_->steps > 0) {  // A new group makes a step first.
    replica_.clock.enter(Phase::kOther);
    shards->move_some();
  }
  prepare_input(step);
  const Counters before = replica_.counters;
  StepOutcome outcome;
  try {
    outcome = state_->step.run({.learning_rate = rate, .schedule_share = share}, stop_wanted);
  } catch (const std::exception& error) {
    if (shards) {
      dynamic_cast<const GroupError*>(&error) != nullptr ? state_->step.keep_gradients_of_shards()
                                                         : replica_.shards->forget_pending();
    }
    replica_.counters = before;  // A redo may have changed the loss scale or the fixed-point scale.
    if (const std::string fault = replica_.compute.kernels().fault(); !fault.empty()) {
      throw std::runtime_error{text("its card failed in step ", step, ": ", fault,
                                    ". If that is an assertion, a label or an id ",
                                    "is likely out of range in one of these: ", state_->step.describe_own_samples(),
                                    ". With --device cpu, the error names the value.")};
    }
    throw;
  }
  if (stream_ != nullptr && !state_->cursor->plan().has_samples(step - before.stream_epoch_began)) {
    ++replica_.counters.stream_epochs;
    replica_.counters.stream_epoch_began = step;
  }
  const StepWork& work = *outcome.work;
  for (const MicroBatch& micro_batch : work.micro_batches) {
    if (micro_batch.rank == communicator().rank()) own_samples_ += micro_batch.size();
  }

  last_record_ = {.step = step,
                  .epoch = stream_ != nullptr ? before.stream_epochs + 1 : plan_.epoch_of(step),
                  .loss = outcome.skipped ? std::nan("") : outcome.loss,
                  .lr = rate,
                  .samples = work.samples,
                  .workers = communicator().size(),
                  .step_ms = stopwatch.seconds() * 1e3,
                  .skipped = outcome.skipped,
                  .grad_norm = outcome.skipped ? std::nan("") : outcome.grad_norm,
                  .scalars = std::move(outcome.loss_parts)};

  if (replica_.step_is_open) {
    replica_.clock.enter(Phase::kCommunication);
    shards->gather_weights();
    replica_.clock.enter(Phase::kOther);
    replica_.step_is_open = false;
    last_record_.step_ms = stopwatch.seconds() * 1e3;
  }

  if (++state_->steps == 1) note_idle_ranks(work);
  if (stream_ != nullptr) note_short_batch(work);
  if (step == kUnusedParameterCheckStep || (step < kUnusedParameterCheckStep && is_at_last_step()))
    note_unused_parameters();
  if (outcome.skipped) note_skip(work);
  balance(work);
  return last_record_;
}

bool Trainer::stop_agreed() const { return state_->steps > 0 && state_->step.vote().raised(VoteFlag::kStop); }

double Trainer::agreed_step_seconds() const { return state_->step.vote().longest_lap().all; }

void Trainer::gather_averages() {
  if (state_->group.shards) replica_.gathered_averages = state_->group.shards->gather_averages();
}

void Trainer::note_short_batch(const StepWork& work) {
  std::int64_t& in_a_row = state_->short_batches;
  if (in_a_row == kShortBatchesInARow) return;  // It has been said.
  in_a_row = work.samples < plan_.batch ? in_a_row + 1 : 0;
  if (in_a_row < kShortBatchesInARow) return;
  state_->log.warn(text("some of the stream's ", plan_.partitions.count, " partitions ended early, so step ", work.step,
                        " has ", work.samples, " samples of ", plan_.batch,
                        ". Shard it more evenly, lower --partitions, or end each epoch there with --drop-last."));
}

void Trainer::note_idle_ranks(const StepWork& work) {
  if (stream_ != nullptr && plan_.partitions.count < communicator().size()) {
    state_->log.warn(text(communicator().size(), " workers share the stream's ",
                          counted(plan_.partitions.count, "partition"),
                          ", so several read the same samples. In a new run, raise --partitions."));
  }
  if (stream_ != nullptr && work.samples < plan_.batch) return;
  const std::int64_t idle = communicator().size() - std::ssize(work.micro_batches);
  if (idle <= 0 || work.samples < std::min(plan_.batch, plan_.samples)) return;
  const bool fixed = replica_.settings.micro_batch > 0;
  const std::int64_t enough = communicator().size() * (fixed ? replica_.settings.micro_batch : plan_.least);
  // An even cut may leave a rank idle on purpose, when using it would not make the step shorter.
  if (!fixed && plan_.batch >= enough) return;
  state_->log.warn(text("a step has ", counted(std::ssize(work.micro_batches), "micro-batch"), ", which leaves ", idle,
                        " of ", communicator().size(), " workers idle. To use them all, raise --batch to ", enough,
                        fixed ? ", or lower --micro-batch." : "."));
}

void Trainer::note_unused_parameters() {
  std::vector<std::string> names = replica_.never_updated();
  if (names.empty() || replica_.counters.updates == 0) return;
  for (std::string& name : names) name = in_quotes(name);
  state_->log.warn(text("no gradient has reached ", joined(names), " in ", counted(replica_.counters.step, "step"),
                        ". What gets none is left as it is."));
}

void Trainer::note_skip(const StepWork& work) {
  GroupState& state = *state_;
  const bool give_up = replica_.counters.skipped_in_a_row >= kMostSkippedInARow;
  if (++state.skips > kSkipsExplained && !give_up) return;
  const std::string why = state.step.explain_skip();
  if (give_up) {
    throw AgreedFailure{kExitFailed, text(kMostSkippedInARow, " steps in a row were skipped. In step ", work.step, ", ",
                                          why, ". Check those samples, lower --lr, or set --clip-norm.")};
  }
  state.log.warn(text("step ", work.step, " is skipped: ", why, ".",
                      state.skips == kSkipsExplained ? " Later ones are only marked in metrics.jsonl." : ""));
}

void Trainer::balance(const StepWork& work) {
  GroupState& state = *state_;
  if (state.group.size() == 1 || state.steps == 1) return;  // A vote carries the previous step's efforts.
  std::vector<Effort> efforts(state.group.size());
  for (int rank = 0; rank < state.group.size(); ++rank) efforts[rank] = state.step.vote().effort_of(rank);
  if (!state.balancer.observe(work.step - 1, efforts, state.step.vote().longest_lap().all)) return;

  const std::vector<double>& shares = state.balancer.shares();
  const auto [least, most] = std::ranges::minmax_element(shares);
  const bool equal = *least == *most;
  // The first move and the first return are news.
  const bool is_news = !std::exchange(equal ? state.logged_equal_shares : state.logged_speeds, true);
  state.log.write(
      is_news ? Severity::kInfo : Severity::kDetail,
      equal ? text("From step ", work.step + 1, " the work is shared equally again.")
            : text("Rank ", least - shares.begin(), " works at ", decimal(*least / *most * 100, 0),
                   "% of the fastest rank's speed, so from step ", work.step + 1, " the work is shared by speed."));
}

void Trainer::make_evaluators() {
  if (!state_->evaluators.empty()) return;
  for (const auto& [name, data] : replica_.task.evaluation_sets()) {
    state_->evaluators.emplace_back(std::piecewise_construct, std::tuple{name.empty() ? "" : name + "/"},
                                    std::forward_as_tuple(replica_, state_->group, *data, state_->log));
  }
}

std::optional<Evaluation> Trainer::evaluate(const StopWanted& stop_wanted) {
  replica_.clock.enter(Phase::kEvaluation);
  make_evaluators();
  gather_averages();
  std::optional<Evaluation> all{std::in_place};
  for (auto& [prefix, evaluator] : state_->evaluators) {
    const std::optional<Evaluation> one = evaluator.run(stop_wanted);
    if (!one) {
      all.reset();
      break;
    }
    all->samples += one->samples;
    for (const auto& [name, value] : one->metrics) all->metrics[prefix + name] = value;
    if (one->metrics.contains("loss")) all->metrics.emplace("loss", one->metrics.at("loss"));
  }
  replica_.clock.enter(Phase::kOther);
  return all;
}

void Trainer::require_metric(const std::string& name) {
  make_evaluators();
  bool found = false;
  std::vector<std::string> known;
  for (auto& [prefix, evaluator] : state_->evaluators) {
    for (const std::string& each : evaluator.metric_names()) {
      found |= prefix + each == name || (each == "loss" && name == each);
      known.push_back(in_quotes(prefix + each));
    }
  }
  together(host(), [&] {
    if (communicator().rank() != 0 || found) return;
    throw InputError{text("--watch names the metric ", in_quotes(name), ", but ",
                          known.empty() ? "there is no evaluation data" : "there are only " + joined(known))};
  });
}

void Trainer::check_replicas() {
  if (communicator().size() == 1) return;
  lockstep::check_replicas(replica_.registry, host(), replica_.compute.kernels(), replica_.counters.step);
  if (state_->group.shards) state_->group.shards->check_copies();
}

Communicator& Trainer::communicator() { return *state_->group.communicator; }

HostValues& Trainer::host() { return state_->group.host; }

Group& Trainer::group() { return state_->group; }

double Trainer::loading_seconds() const { return state_->step.loader().seconds_spent(); }

double Trainer::own_speed() const { return state_->balancer.speed_of(state_->group.rank()); }

}  // namespace lockstep
