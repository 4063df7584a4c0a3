#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "coordinator/membership.h"

namespace lockstep {

using Cause = proto::Ending;

inline proto::FromWorker registration(const std::string& host, int pid) {
  proto::FromWorker message;
  proto::Registration& body = *message.mutable_registration();
  body.set_version(proto::VERSION_CURRENT);
  body.set_host(host);
  body.set_pid(pid);
  body.set_incarnation(pid + 1000);
  body.set_timeout_seconds(10);
  body.set_patience_seconds(5);
  body.set_long_patience_seconds(50);
  return message;
}

inline proto::FromWorker claim(int rank, int size) {
  proto::FromWorker message = registration("node", 400 + rank);
  message.mutable_registration()->mutable_claim()->set_rank(rank);
  message.mutable_registration()->mutable_claim()->set_size(size);
  return message;
}

inline proto::FromWorker in_generation(std::uint64_t generation) {
  proto::FromWorker message;
  message.set_generation(generation);
  return message;
}

// A job of three, in which connection n claims rank n.
class MembershipTest : public testing::Test {
 protected:
  void form() {
    for (int rank = 0; rank < 3; ++rank) membership.receive(rank, claim(rank, 3));
  }

  void heartbeat(int rank, std::int64_t step, const char* phase, bool answers = false) {
    proto::FromWorker message = in_generation(1);
    message.mutable_heartbeat()->mutable_progress()->set_step(step);
    message.mutable_heartbeat()->mutable_progress()->set_phase(phase);
    message.mutable_heartbeat()->set_timeout_seconds(10);
    message.mutable_heartbeat()->set_answers_roll_call(answers);
    membership.receive(rank, message);
  }

  void contribute(int rank, const std::string& data, std::uint64_t generation = 1) {
    proto::FromWorker message = in_generation(generation);
    message.set_contribution(data);
    membership.receive(rank, message);
  }

  void report_trouble(int rank, bool stalled = true, std::uint64_t generation = 1) {
    proto::FromWorker message = in_generation(generation);
    message.mutable_trouble()->set_error("nothing from rank 2");
    message.mutable_trouble()->set_stalled(stalled);
    membership.receive(rank, message);
  }

  void leave(int rank) {
    proto::FromWorker message = in_generation(1);
    message.mutable_leave()->set_status(75);
    membership.receive(rank, message);
  }

  proto::ToWorker last_to(ConnectionId connection) {
    for (const Delivery& delivery : membership.take_deliveries()) last_[delivery.to] = *delivery.message;
    return last_[connection];
  }

  void expect_ending(ConnectionId connection, Cause::Cause cause, const std::string& words) {
    EXPECT_EQ(last_to(connection).ending().cause(), cause);
    EXPECT_THAT(last_to(connection).ending().explanation(), testing::HasSubstr(words));
  }

  explicit MembershipTest(int min_workers = 0) : membership(3, log, min_workers) {}

  SilentLog log;
  Membership membership;

 private:
  std::map<ConnectionId, proto::ToWorker> last_;
};

}  // namespace lockstep
