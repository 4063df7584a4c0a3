// The start-up test and its fall-backs, over real transports with a fault put between two ranks.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>
#include <set>
#include <thread>

#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/pairing.h"
#include "collectives/startup/fallback.h"
#include "collectives/startup/fault.h"
#include "tests/support/messages.h"
#include "tests/support/ranks.h"
#include "tests/support/sanitizers.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::Not;

enum class Flaw : std::uint8_t { kStall, kFlippedBit, kWrongSum, kWrongBroadcast };

// Injects a fault into what `from` sends to `to`, in groups of more than two.
class Flawed final : public Communicator {
 public:
  Flawed(std::unique_ptr<Communicator> real, Flaw flaw, int from, int to)
      : real_(std::move(real)), flaw_(flaw), from_(from), to_(to) {}

  [[nodiscard]] int rank() const override { return real_->rank(); }
  [[nodiscard]] int size() const override { return real_->size(); }
  Device& device() override { return real_->device(); }
  [[nodiscard]] std::string transport() const override { return real_->transport(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return real_->algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return real_->bytes_sent(); }
  Buffer allocate(std::size_t bytes) override { return real_->allocate(bytes); }
  void wait() override { real_->wait(); }

  void all_reduce(void* data, std::size_t count, DType type) override {
    real_->all_reduce(data, count, type);
    if (strikes(Flaw::kWrongSum, to_) && type == DType::kFloat32) static_cast<float*>(data)[count - 1] += 1;
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    real_->broadcast(bytes, root);
    if (strikes(Flaw::kWrongBroadcast, to_)) bytes.front() ^= std::byte{1};
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    const bool withheld = strikes(Flaw::kStall, from_) && !sends.empty() && sends.front().to == to_;
    real_->exchange(withheld ? std::span<const Send>{} : sends, receives);
    for (const auto& [from, bytes] : receives) {
      if (strikes(Flaw::kFlippedBit, to_) && from == from_) bytes.back() ^= std::byte{0x80};
    }
  }

 private:
  [[nodiscard]] bool strikes(Flaw flaw, int on_rank) const { return flaw == flaw_ && size() > 2 && rank() == on_rank; }

  std::unique_ptr<Communicator> real_;
  Flaw flaw_;
  int from_;
  int to_;
};

Opener sound(decltype(&connect_tcp) connect) {
  return [=](Bootstrap& bootstrap, Patience limits, Log& log) { return connect(bootstrap, {limits}, log); };
}

Opener flawed(decltype(&connect_tcp) connect, Flaw flaw, int from, int to) {
  return [=](Bootstrap& bootstrap, Patience limits, Log& log) {
    return std::make_unique<Flawed>(connect(bootstrap, {limits}, log), flaw, from, to);
  };
}

class StartUp : public testing::Test {
 protected:
  // Returns the name of the transport that all ranks chose.
  std::string climb(int size, const Opener& first, const Opener& second, Seconds first_deadline = Seconds{60}) {
    std::vector<std::string> hosts(size);
    for (int rank = 0; rank < size; ++rank) hosts[rank] = text("node-", rank);
    std::vector<std::string> chosen(size);
    run_bootstrapped(size, [&](Bootstrap& bootstrap) {
      const std::vector<Way> ways{
          {.name = "the first", .test = [&] { return try_out(first, bootstrap, {first_deadline, &abort}, hosts); }},
          {.name = "the second", .test = [&] { return try_out(second, bootstrap, {Seconds{60}, &abort}, hosts); }}};
      chosen[bootstrap.rank()] = find_working_way(ways, bootstrap.rank(), log).name;
    });
    EXPECT_THAT(chosen, testing::Each(chosen.front()));
    return chosen.front();
  }

  RecordingLog log;
  AbortSignal abort;
};

TEST_F(StartUp, WorkingTransportsPass) {
  for (const int size : {2, 3, 5}) {
    for (const auto connect : {connect_shared_memory, connect_tcp})
      EXPECT_EQ(climb(size, sound(connect), {}), "the first");
  }
  EXPECT_THAT(log.lines(), Not(HasSubstr("Falling back")));
}

TEST_F(StartUp, OneWrongBitBetweenAnyPairIsNamed) {
  constexpr int kSize = kUnderThreadSanitizer ? 3 : 5;
  for (int from = 0; from < kSize; ++from) {
    for (int to = 0; to < kSize; ++to) {
      if (from == to) continue;
      const std::size_t said = log.lines().size();
      EXPECT_EQ(climb(kSize, flawed(connect_shared_memory, Flaw::kFlippedBit, from, to), sound(connect_tcp)),
                "the second");
      const auto [low, high] = std::minmax(from, to);
      EXPECT_THAT(log.lines().substr(said),
                  HasSubstr(text("over the first, the transfer between rank ", low, " (node-", low, ") and rank ", high,
                                 " (node-", high, ") gave wrong data (1 of ")));
    }
  }
}

TEST_F(StartUp, AStallIsBlamedOnItsPairNotOnRanksThatWaitForThem) {
  for (const auto connect : {connect_shared_memory, connect_tcp}) {
    const std::size_t said = log.lines().size();
    EXPECT_EQ(climb(4, flawed(connect, Flaw::kStall, 3, 1), sound(connect_tcp), Seconds{1.5}), "the second");
    EXPECT_THAT(log.lines().substr(said), HasSubstr("the transfer between rank 1 (node-1) and rank 3 (node-3) stalled "
                                                    "(for 1.5 s). Falling back to the second"));
  }
}

TEST_F(StartUp, AFlawThatNeedsThreeRanksSparesTwo) {
  EXPECT_EQ(climb(2, flawed(connect_shared_memory, Flaw::kStall, 0, 1), {}), "the first");
}

TEST_F(StartUp, WrongCollectivesAreFound) {
  EXPECT_EQ(climb(3, flawed(connect_shared_memory, Flaw::kWrongSum, 0, 1), sound(connect_tcp)), "the second");
  EXPECT_EQ(climb(3, flawed(connect_shared_memory, Flaw::kWrongBroadcast, 2, 0), sound(connect_tcp)), "the second");
  EXPECT_TRUE(mentions(log.lines(), {"a long all-reduce on rank 1 gave wrong", "a broadcast on rank 0 gave wrong"}));
}

TEST_F(StartUp, WhenNoTransportWorksTheErrorNamesThePair) {
  const Opener broken = flawed(connect_tcp, Flaw::kFlippedBit, 0, 2);
  EXPECT_TRUE(mentions(refusal_of<GroupError>([&] { return climb(3, broken, broken); }),
                       {"over the second", "rank 0 (node-0) and rank 2 (node-2)", "nothing to fall back to"}));
}

TEST_F(StartUp, AnAbortEndsItWithoutAFallBack) {
  const std::jthread aborter{[&] {
    std::this_thread::sleep_for(Seconds{0.1});
    abort.raise("rank 9 died");
  }};
  const Opener stalling = flawed(connect_tcp, Flaw::kStall, 0, 2);
  EXPECT_THAT(refusal_of<GroupError>([&] { return climb(3, stalling, sound(connect_tcp), Seconds{600}); }),
              Not(HasSubstr("nothing was thrown")));
  EXPECT_THAT(log.lines(), Not(HasSubstr("Falling back")));
}

void suspend_this_process(timespec length) {
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) {
    ::kill(parent, SIGSTOP);
    ::nanosleep(&length, nullptr);
    ::kill(parent, SIGCONT);
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
}

// Runs in a child process, so that the shell does not see the test being suspended.
using StartUpDeathTest = StartUp;
TEST_F(StartUpDeathTest, AFaultWhileTheJobWasSuspendedDoesNotCount) {
  std::atomic<int> opened = 0;
  const Opener flawed_at_first = [&](Bootstrap& bootstrap, Patience limits, Log& sink) {
    const int turn = opened++;
    if (turn == 0) suspend_this_process({.tv_sec = 1});
    return (turn < 3 ? flawed(connect_tcp, Flaw::kFlippedBit, 0, 1) : sound(connect_tcp))(bootstrap, limits, sink);
  };
  EXPECT_EXIT(::_exit(climb(3, flawed_at_first, sound(connect_tcp), Seconds{1.5}) == "the first" ? 0 : 1),
              testing::ExitedWithCode(0), "");
}

TEST(Blame, AnErrorOutranksTheStallsThatItCauses) {
  const std::vector<std::string> hosts{"a", "a", "b"};
  const Fault waiting{.kind = Fault::kStalled, .stage = 1, .peer = 1, .call = "the transfer"};
  const Fault failed{.kind = Fault::kFailed, .stage = 2, .peer = 0, .call = "the transfer", .detail = "no route"};
  EXPECT_EQ(blame(std::vector{waiting, Fault{}, failed}, hosts),
            "the transfer between rank 0 (a) and rank 2 (b) failed (no route)");
  EXPECT_EQ(blame(std::vector<Fault>(3), hosts), std::nullopt);
}

TEST(Pairing, CoversEveryPairOfASmallGroupAndTheRingOfALargeOne) {
  for (const int size : {2, 3, 7, 32, 33, 1000}) {
    std::set<std::pair<int, int>> pairs;
    for (const int mask : pairing_masks(size)) {
      for (int rank = 0; rank < size; ++rank) {
        if (rank < (rank ^ mask) && (rank ^ mask) < size) pairs.emplace(rank, rank ^ mask);
      }
    }
    EXPECT_TRUE(size > 32 || std::ssize(pairs) == size * (size - 1) / 2) << size;
    for (int rank = 1; rank < size; ++rank) EXPECT_TRUE(pairs.contains({rank - 1, rank})) << rank << " of " << size;
    EXPECT_LE(pairing_masks(size).size(), 31);
  }
}

}  // namespace
}  // namespace lockstep
