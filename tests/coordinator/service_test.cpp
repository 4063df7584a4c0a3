// The real service and client, over gRPC on loopback.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <latch>
#include <thread>

#include "base/text.h"
#include "coordinator/client.h"
#include "coordinator/server.h"
#include "coordinator/token.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class ServiceTest : public testing::Test {
 protected:
  void start(int workers, int wanted_port = 0) {
    server.emplace(ServerOptions{Address::loopback(wanted_port), workers, token}, log);
    port = server->port();
  }

  [[nodiscard]] ClientOptions options(std::optional<RankClaim> claim = {}) const {
    return {.addresses = {Address::loopback(port)}, .token = token, .host = "node", .claim = claim};
  }

  static std::string explain(CoordinatorClient& client, const std::string& error) {
    client.quit_group(error);
    return client.regroup().explanation;
  }

  void run_workers(int size, const std::function<void(CoordinatorClient&)>& body) {
    start(size);
    std::vector<std::jthread> threads;
    threads.reserve(size);
    for (int rank = 0; rank < size; ++rank) {
      threads.emplace_back([&, rank] {
        CoordinatorClient client{options(RankClaim{rank, size}), log};
        EXPECT_EQ(client.rank(), rank);
        body(client);
      });
    }
  }

  // Leaves `port` as one on which nothing listens.
  void find_free_port() {
    start(1);
    server.reset();
  }

  SilentLog log;
  std::string token = random_token();
  std::optional<CoordinatorServer> server;
  int port = 0;
};

TEST_F(ServiceTest, ManyWorkersGatherBroadcastAndLeave) {
  constexpr int kSize = 32;
  const std::string binary{"\0\xff id", 5};
  run_workers(kSize, [&](CoordinatorClient& client) {
    for (int round = 0; round < 3; ++round) {
      const auto all = client.all_gather(text(round, ':', client.rank()));
      ASSERT_EQ(all.size(), kSize);
      for (int rank = 0; rank < kSize; ++rank) EXPECT_EQ(all[rank], text(round, ':', rank));
    }
    EXPECT_EQ(client.broadcast(client.rank() == 0 ? binary : "other"), binary);
    client.leave();
    EXPECT_FALSE(client.lost_a_process());
  });
  EXPECT_TRUE(server->outcome()->finished);
}

TEST_F(ServiceTest, AFailureEndsTheOthersWaitWithItsReason) {
  run_workers(3, [](CoordinatorClient& client) {
    if (client.rank() == 1) {
      client.set_progress(7, "save");
      client.fail("cannot write \xff");
      return;
    }
    EXPECT_THAT([&] { client.all_gather(""); },
                ThrowsMessage<GroupError>(HasSubstr("failed in step 7 (save): cannot write \xff")));
    EXPECT_TRUE(client.abort_signal().raised());
    EXPECT_THAT(explain(client, "connection reset"), testing::StartsWith("rank 1 (node, pid "));
  });
  EXPECT_FALSE(server->outcome()->finished);
}

TEST_F(ServiceTest, AStallIsExplainedWithFreshPositions) {
  std::latch placed{2};
  std::latch explained{2};
  run_workers(2, [&](CoordinatorClient& client) {
    client.rank() == 0 ? client.set_progress(4, "reduce") : client.set_progress(3, "input");
    placed.arrive_and_wait();
    if (client.rank() == 0) {
      client.set_policy({{.stall = Seconds{0}}});
      EXPECT_THAT(explain(client, "timed out"), HasSubstr("alive but behind, in step 3 (input)"));
    }
    explained.arrive_and_wait();
  });
}

TEST_F(ServiceTest, AWrongOrAbsentTokenIsRefusedAndTheJobGoesOn) {
  start(1);
  for (const std::string& wrong : {random_token(), std::string{}}) {
    ClientOptions stranger = options();
    stranger.token = wrong;
    EXPECT_THAT(([&] { const CoordinatorClient client{stranger, log}; }),
                ThrowsMessage<InputError>(AllOf(HasSubstr("LOCKSTEP_TOKEN"), Not(HasSubstr(token)))));
  }
  CoordinatorClient{options(), log}.leave();
  EXPECT_TRUE(server->outcome()->finished);
}

TEST_F(ServiceTest, ATakenPortIsAnErrorUnderAnyOfItsNames) {
  start(1);
  for (const char* host : {"127.0.0.1", "localhost"}) {
    EXPECT_THAT(([&] { const CoordinatorServer second{{{host, port}, 1, token}, log}; }),
                ThrowsMessage<InputError>(HasSubstr("the port is taken")));
  }
}

TEST_F(ServiceTest, AWorkerWaitsForALateCoordinator) {
  find_free_port();
  std::jthread worker{[this, early = options()] { CoordinatorClient{early, log}.leave(); }};
  std::this_thread::sleep_for(std::chrono::milliseconds{300});
  start(1, port);
  EXPECT_TRUE(server->wait_for_outcome().finished);
}

TEST_F(ServiceTest, ACoordinatorThatNeverComesIsNamed) {
  find_free_port();
  ClientOptions impatient = options();
  impatient.policy.timeouts.start = Seconds{0.2};
  EXPECT_THAT(([&] { const CoordinatorClient client{impatient, log}; }),
              ThrowsMessage<GroupError>(HasSubstr(text("no coordinator answered at 127.0.0.1:", port))));
}

TEST_F(ServiceTest, TheAddressThatAnswersIsChosen) {
  start(1);
  ClientOptions several = options();
  several.addresses = {{"127.0.0.2", port}, Address::loopback(port)};
  EXPECT_EQ(CoordinatorClient(several, log).address().host, "127.0.0.1");
}

TEST_F(ServiceTest, TheLossOfTheCoordinatorIsNamed) {
  start(1);
  CoordinatorClient client{options(), log};
  server.reset();
  EXPECT_THAT(explain(client, "reset"), HasSubstr(text("the coordinator at 127.0.0.1:", port, " is gone")));
  EXPECT_TRUE(client.abort_signal().raised());
}

TEST(Address, ReadsHostAndPort) {
  EXPECT_EQ(Address::parse("node-a:7000").host, "node-a");
  EXPECT_EQ(Address::parse("[::1]:65535").host, "::1");
  EXPECT_EQ(Address::parse("[::1]:65535").spelled(), "[::1]:65535");
  for (const char* bad : {"", "node", "node:", ":7000", "node:65536", "node:-1", "node:7x", "::1:7", "a/b:1", "[]:1"}) {
    EXPECT_THROW(Address::parse(bad), InputError) << bad;
  }
}

TEST(Address, KnowsLoopback) {
  for (const char* host : {"127.0.0.1", "127.0.1.1", "::1"}) EXPECT_TRUE(is_loopback({host})) << host;
  for (const char* host : {"0.0.0.0", "::"}) EXPECT_FALSE(is_loopback({host})) << host;
}

}  // namespace
}  // namespace lockstep
