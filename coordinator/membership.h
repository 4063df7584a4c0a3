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
  // A rank that fails drops its peers' connections a moment before it says why, so a stall is never declared sooner.
  static constexpr Seconds kShortestInquiry{0.3};
  static constexpr Seconds kLongestInquiry{3};
  static constexpr int kMostFruitlessGroups = 3;  // In a row, of the same workers and with no step made.

  // With `min_workers` zero, the workers' own setting counts.
  Membership(int size, Log& log, int min_workers = 0) : size_(size), own_min_workers_(min_workers), log_(log) {}

  void receive(ConnectionId from, const proto::FromWorker& message);
  void disconnect(ConnectionId connection);
  void process_ended(int claim, const std::string& how);  // A launcher's word, for one that may not have registered.
  void advance(Seconds elapsed);

  [[nodiscard]] std::vector<Delivery> take_deliveries();
  [[nodiscard]] std::vector<int> take_unwanted();  // The claims of workers that are left out and may never exit.
  [[nodiscard]] const std::optional<proto::Ending>& ending() const { return ending_; }
  [[nodiscard]] bool anyone_listens() const;  // Whether a worker that is not silent has yet to hang up.
  [[nodiscard]] bool formed() const { return !ranks_.empty(); }
  [[nodiscard]] int min_workers() const { return own_min_workers_ > 0 ? own_min_workers_ : workers_min_workers_; }
  [[nodiscard]] bool is_member(ConnectionId connection) const;
  [[nodiscard]] bool has_in_group(int claim) const;

 private:
  static constexpr int kNone = -1;

  struct Attendee {
    Sighting seen;  // Its rank is kNone while it is in no group.
    int claim = kNone;
    int slot = kNone;
    std::optional<ConnectionId> connection;  // None once it is gone, or while a restarted coordinator awaits it.
    Seconds timeout{};
    Seconds patience{};
    Seconds long_patience{};
    Seconds silence{};
    std::optional<std::string> contribution;
    bool ready = false;
    bool answered = false;
    bool complained = false;
    bool left = false;

    [[nodiscard]] bool is_member() const { return seen.worker.rank() != kNone; }
  };

  struct Inquiry {
    int complainant = 0;
    proto::Trouble trouble;
    Seconds age{};
  };

  // admission.cpp: how workers come in.
  void admit(ConnectionId connection, const proto::Registration& registration);
  [[nodiscard]] std::optional<std::string> reason_to_refuse(const proto::Registration& registration) const;
  void admit_stranger(ConnectionId connection, const proto::Registration& registration);
  void admit_returner(ConnectionId connection, const proto::Registration& registration);
  void adopt(const proto::Registration& registration);
  void seat(Attendee& attendee, ConnectionId connection, const proto::Registration& registration);
  void hear_terms(const std::string& terms);
  void welcome(const Attendee& attendee);
  void refuse(ConnectionId connection, const proto::Worker& worker, const std::string& reason);
  void assign_first_ranks();
  void form_first_group();
  void give_up_forming();

  // inquiry.cpp: who is at fault when a collective fails.
  void open_inquiry(Attendee& complainant, const proto::Trouble& trouble);
  void close_inquiry_if_due();
  [[nodiscard]] std::vector<int> ranks_that_hold_up(int complainant) const;

  // membership.cpp
  [[nodiscard]] bool survives() const { return min_workers() > 0; }
  [[nodiscard]] Attendee* find(std::uint64_t incarnation);
  [[nodiscard]] const Attendee* claimant_of(int claim) const;
  void hear(Attendee& attendee, const proto::Heartbeat& heartbeat);
  void hear_member(Attendee& attendee, const proto::FromWorker& message);
  void note_newcomers();
  void contribute(Attendee& attendee, const std::string& contribution);
  void leave(Attendee& attendee, const proto::FromWorker& message);
  void give_up_on_the_silent();
  void lose_to_silence(Attendee& attendee);
  void lose(Attendee& attendee, proto::Ending::Cause cause, const std::string& explanation);
  void go_on_after(proto::Ending loss);
  void dismiss(Attendee& attendee, const std::string& explanation);
  void forget(const Attendee& attendee);
  void form_group(std::vector<Attendee*> ranks, const std::string& reason);
  void seat_group(std::vector<Attendee*> ranks);
  void end(proto::Ending ending);
  void send(ConnectionId to, proto::ToWorker message);
  void send_to_members(proto::ToWorker message);

  int size_;
  int own_min_workers_;
  int workers_min_workers_ = 0;
  Log& log_;
  std::list<Attendee> attendees_;  // In the order of their coming.
  std::unordered_map<ConnectionId, Attendee*> connected_;
  std::vector<Attendee*> ranks_;
  proto::Group group_;
  std::string terms_;
  bool newcomer_waits_ = false;
  Seconds since_last_arrival_{};
  int contributions_ = 0;
  int departures_ = 0;
  int parting_status_ = 0;
  std::int64_t furthest_step_ = 0;
  int fruitless_groups_ = 0;
  std::optional<Inquiry> inquiry_;
  std::optional<proto::Ending> ending_;
  std::vector<Delivery> deliveries_;
  std::vector<int> unwanted_;
};

}  // namespace lockstep
