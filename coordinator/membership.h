// Who belongs to a job, and how it ended. Events go in and messages come out: there is no thread, socket or clock here.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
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

  Membership(int size, Log& log) : size_(size), log_(log) {}

  void receive(ConnectionId from, const proto::FromWorker& message);
  void disconnect(ConnectionId connection);
  void process_ended(int rank, const std::string& how);  // A launcher's word, for a rank that may not have registered.
  void advance(Seconds elapsed);

  [[nodiscard]] std::vector<Delivery> take_deliveries();
  [[nodiscard]] const std::optional<proto::Ending>& ending() const { return ending_; }
  [[nodiscard]] bool anyone_listens() const;  // Whether a worker that is not silent has yet to hang up.

 private:
  struct Attendee {
    Sighting seen;  // Its rank is negative until it has one.
    Seconds timeout{};
    Seconds patience{};
    Seconds silence{};
    std::optional<std::string> contribution;
    bool connected = true;
    bool answered = false;
    bool left = false;
  };

  struct Inquiry {
    int complainant = 0;
    std::string error;
    Seconds age{};
  };

  [[nodiscard]] bool formed() const { return !ranks_.empty(); }
  [[nodiscard]] const Attendee* holder_of(int rank) const;
  [[nodiscard]] std::optional<std::string> reason_to_refuse(const proto::Registration& registration) const;

  void admit(ConnectionId connection, const proto::Registration& registration);
  void assign_ranks();
  void form_group();
  void give_up_forming();
  void hear(ConnectionId from, Attendee& attendee, const proto::Heartbeat& heartbeat);
  void contribute(Attendee& attendee, const std::string& contribution);
  void open_inquiry(const Attendee& complainant, const std::string& error);
  void close_inquiry_if_due();
  void leave(Attendee& attendee);
  void lose_to_silence(Attendee& attendee);
  void lose(Attendee& attendee, proto::Ending::Cause cause, const std::string& explanation);
  void end(proto::Ending ending);
  void send(ConnectionId to, proto::ToWorker message);
  void send_to_all(proto::ToWorker message);

  int size_;
  Log& log_;
  std::map<ConnectionId, Attendee> attendees_;
  std::vector<Attendee*> ranks_;
  std::uint64_t generation_ = 0;
  std::uint64_t incarnations_ = 0;
  Seconds since_last_arrival_{};
  int contributions_ = 0;
  int departures_ = 0;
  std::optional<Inquiry> inquiry_;
  std::optional<proto::Ending> ending_;
  std::vector<Delivery> deliveries_;
};

}  // namespace lockstep
