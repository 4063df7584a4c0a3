// Who belongs to a job, and how it ended. Events go in and messages come out: there is no thread, socket or clock here.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "coordinator/explanations.h"

namespace lockstep {

using ConnectionId = std::uint64_t;

struct Delivery {
  ConnectionId to = 0;
  std::shared_ptr<const proto::ToWorker> message;
};

class Membership {
 public:
  // A rank that fails drops its peers' connections a moment before it says why, so no stall is declared sooner.
  static constexpr Seconds kShortestFailureCheck{0.3};
  static constexpr Seconds kLongestFailureCheck{3};
  // The job ends once this many groups of the same workers have stalled in a row, with no step made.
  static constexpr int kMostStalledGroups = 3;

  // If `min_workers` is zero, the workers' own setting is used.
  Membership(int size, Log& log, int min_workers = 0) : size_(size), own_min_workers_(min_workers), log_(log) {}

  void receive(ConnectionId from, const proto::FromWorker& message);
  void disconnect(ConnectionId connection);
  // The launcher reports an exit, perhaps of a process that has not registered.
  void process_ended(int claim, const std::string& how);
  void advance(Seconds elapsed);

  [[nodiscard]] std::vector<Delivery> take_deliveries();
  [[nodiscard]] std::vector<int> take_ranks_to_kill();  // The claims of workers that were left out and may hang.
  [[nodiscard]] const std::optional<proto::Ending>& ending() const { return ending_; }
  [[nodiscard]] bool any_connected() const;  // Whether any responsive worker is still connected.
  [[nodiscard]] bool formed() const { return !ranks_.empty(); }
  [[nodiscard]] int min_workers() const { return own_min_workers_ > 0 ? own_min_workers_ : workers_min_workers_; }
  [[nodiscard]] bool is_member(ConnectionId connection) const;
  [[nodiscard]] bool has_in_group(int claim) const;

 private:
  static constexpr int kNone = -1;

  struct Participant {
    proto::Worker worker;  // Its rank is kNone while it is in no group.
    proto::Progress progress;
    int claim = kNone;  // The rank that its launcher gave it.
    int slot = kNone;
    std::optional<ConnectionId> connection;  // None once it is gone, or while a restarted coordinator awaits it.
    Seconds timeout{};
    Seconds join_timeout{};    // How long it waits for the next worker to register.
    Seconds quorum_timeout{};  // The same, while there are fewer than min_workers.
    Seconds silence{};
    std::optional<std::string> contribution;  // To the all-gather in progress.
    bool ready = false;
    bool answered = false;  // Whether it has answered the latest roll call.
    bool reported_trouble = false;
    bool left = false;

    [[nodiscard]] bool is_member() const { return worker.rank() != kNone; }
  };

  struct FailureCheck {
    int reporter = 0;
    proto::Trouble trouble;
    Seconds age{};
  };

  // admission.cpp: how workers enter the job.
  void admit(ConnectionId connection, const proto::Registration& registration);
  [[nodiscard]] std::optional<std::string> reason_to_refuse(const proto::Registration& registration) const;
  void admit_new(ConnectionId connection, const proto::Registration& registration);
  void admit_returning(ConnectionId connection, const proto::Registration& registration);
  void adopt(const proto::Registration& registration);
  void attach(Participant& participant, ConnectionId connection, const proto::Registration& registration);
  void store_job_config(const std::string& job_config);
  void welcome(const Participant& participant);
  void refuse(ConnectionId connection, const proto::Worker& worker, const std::string& reason);
  void assign_first_ranks();
  void form_first_group();
  void give_up_forming();

  // failure_check.cpp: who is at fault when a collective fails.
  void start_failure_check(Participant& reporter, const proto::Trouble& trouble);
  void finish_failure_check_if_due();
  [[nodiscard]] std::vector<int> late_ranks(int reporter) const;

  // membership.cpp
  [[nodiscard]] bool survives() const { return min_workers() > 0; }
  [[nodiscard]] Participant* find(std::uint64_t incarnation);
  [[nodiscard]] const Participant* claimant_of(int claim) const;
  void on_heartbeat(Participant& participant, const proto::Heartbeat& heartbeat);
  void on_member_message(Participant& participant, const proto::FromWorker& message);
  void note_newcomers();
  void contribute(Participant& participant, const std::string& contribution);
  void leave(Participant& participant, const proto::FromWorker& message);
  void drop_silent_workers();
  void lose_to_silence(Participant& participant);
  void lose(Participant& participant, proto::Ending::Cause cause, const std::string& explanation);
  void regroup_or_end(proto::Ending loss);
  void dismiss(Participant& participant, const std::string& explanation);
  void forget(const Participant& participant);
  void form_group(std::vector<Participant*> ranks, const std::string& reason);
  void set_ranks(std::vector<Participant*> ranks);
  void end(proto::Ending ending);
  void send(ConnectionId to, proto::ToWorker message);
  void send_to_members(proto::ToWorker message);

  int size_;
  int own_min_workers_;
  int workers_min_workers_ = 0;
  Log& log_;
  std::list<Participant> participants_;  // In the order in which they registered.
  std::unordered_map<ConnectionId, Participant*> connected_;
  std::vector<Participant*> ranks_;
  proto::Group group_;
  std::string job_config_;
  bool newcomer_waits_ = false;
  Seconds since_last_registration_{};
  int contributions_ = 0;
  int departures_ = 0;
  int exit_status_ = 0;
  std::int64_t furthest_step_ = 0;
  int stalled_groups_ = 0;
  std::optional<FailureCheck> failure_check_;
  std::optional<proto::Ending> ending_;
  std::vector<Delivery> deliveries_;
  std::vector<int> ranks_to_kill_;
};

}  // namespace lockstep
