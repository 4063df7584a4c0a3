#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <latch>
#include <thread>

#include "base/text.h"
#include "collectives/call_signature.h"
#include "collectives/connect.h"
#include "collectives/host_values.h"
#include "collectives/shm/segment.h"
#include "collectives/shm/shared_memory.h"
#include "collectives/tcp/tcp_transport.h"
#include "collectives/transport/in_process.h"
#include "collectives/transport/transport_communicator.h"
#include "collectives/two_level.h"
#include "tests/collectives/cases.h"
#include "tests/support/ranks.h"
#include "tests/support/sanitizers.h"

namespace lockstep {
namespace {

using shm::Segment;
using shm::SegmentAddress;
using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

class WarningLog final : public Log {
 public:
  void write(Severity severity, std::string_view message) override {
    const std::scoped_lock lock{mutex_};
    if (severity == Severity::kWarning) warnings.emplace_back(message);
  }

  std::vector<std::string> warnings;

 private:
  std::mutex mutex_;
};

// Assigns the ranks to fake hosts round-robin, which gives hosts of 2+1, 3+2 and 3+3+2 ranks.
std::unique_ptr<Communicator> connect_two_levels(Bootstrap& bootstrap, const ConnectOptions& options, Log& log) {
  Topology topology = discover_topology(bootstrap);
  topology.hosts.assign(bootstrap.size() >= 8 ? 3 : std::min(bootstrap.size(), 2), {});
  for (int rank = 0; rank < bootstrap.size(); ++rank) topology.hosts[rank % topology.hosts.size()].push_back(rank);
  std::unique_ptr<Communicator> within_host = connect_within_hosts(bootstrap, topology, options.patience, log);
  return make_two_level_communicator(std::move(within_host), make_tcp_transport(bootstrap, topology, options, log),
                                     topology, options.patience);
}

class BackEnd : public testing::TestWithParam<std::string> {
 protected:
  using Body = std::function<void(std::unique_ptr<Communicator>&)>;

  void run(int size, Patience limits, const Body& body) {
    auto in_process = make_in_process_transports(size, limits);
    run_bootstrapped(size, [&](Bootstrap& bootstrap) {
      const auto connect = GetParam() == "shm"   ? connect_shared_memory
                           : GetParam() == "tcp" ? connect_tcp
                                                 : connect_two_levels;
      std::unique_ptr<Communicator> communicator =
          GetParam() == "in_process" ? make_communicator(std::move(in_process[bootstrap.rank()]), limits)
                                     : connect(bootstrap, {.patience = limits, .token = "secret"}, log_);
      body(communicator);
    });
    EXPECT_THAT(log_.warnings, testing::IsEmpty());
  }

  // Rank 0 makes each kind of call in turn, in a fresh group whose rank 1 does `instead`.
  void expect_every_call_to_fail(Seconds timeout, const std::string& message,
                                 const std::function<void(std::unique_ptr<Communicator>&, AbortSignal&)>& instead) {
    std::vector<float> data(1 << 20);
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span{data});
    const std::vector<std::function<void(Communicator&)>> calls{
        [&](Communicator& group) { group.all_reduce(data.data(), 1, DType::kFloat32); },
        [&](Communicator& group) { group.all_reduce(data.data(), data.size(), DType::kFloat32); },
        [&](Communicator& group) { group.broadcast(bytes, 1); },
        [&](Communicator& group) { group.exchange({}, std::array{Receive{1, bytes}}); }};
    for (const auto& call : calls) {
      AbortSignal abort;
      std::latch connected{2};
      std::latch failed{1};
      run(2, {.timeout = timeout, .abort = &abort}, [&](std::unique_ptr<Communicator>& communicator) {
        if (timeout > Seconds{1}) HostValues{*communicator}.barrier();
        connected.arrive_and_wait();
        if (communicator->rank() == 1) {
          instead(communicator, abort);
          failed.wait();
        } else {
          EXPECT_THAT([&] { call(*communicator); }, ThrowsMessage<GroupError>(HasSubstr(message)));
          failed.count_down();
        }
      });
    }
  }

  // The last rank makes the `odd` call. All then run a barrier, which must fail if nothing has failed before.
  void expect_calls_to_differ(const std::function<void(Communicator&, bool odd)>& call,
                              const testing::Matcher<std::string>& message) {
    for (const int size : {2, 3, 4}) {
      std::vector<std::string> seen(size);
      run(size, {.timeout = Seconds{60}}, [&](std::unique_ptr<Communicator>& communicator) {
        HostValues{*communicator}.barrier();
        try {
          call(*communicator, communicator->rank() == size - 1);
          HostValues{*communicator}.barrier();
          ADD_FAILURE() << "rank " << communicator->rank() << " of " << size << " went on";
        } catch (const CallsDiffer& differ) {
          seen[communicator->rank()] = differ.what();
        } catch (const GroupError& lost) {
          EXPECT_THAT(lost.what(), testing::Not(HasSubstr("waited")));
        }
      });
      EXPECT_THAT(seen, testing::Contains(message)) << size;
    }
  }

 private:
  WarningLog log_;
};

INSTANTIATE_TEST_SUITE_P(All, BackEnd, testing::Values("in_process", "tcp", "shm", "two_level"),
                         [](const auto& param) { return param.param; });

TEST_P(BackEnd, PassesEveryCase) {
  for (const int size : kUnderThreadSanitizer ? std::vector{3} : std::vector{1, 2, 3, 5, 8}) {
    run(size, {.timeout = Seconds{60}}, [](auto& communicator) { expect_correct_collectives(*communicator); });
  }
}

TEST_P(BackEnd, NamesAPeerThatMissesTheDeadline) {
  expect_every_call_to_fail(Seconds{0.03}, "rank 0 waited 0.03 s for rank 1", [](auto&, auto&) {});
}

TEST_P(BackEnd, NamesAPeerThatIsLost) {
  expect_every_call_to_fail(Seconds{60}, "rank 0 lost rank 1", [](auto& communicator, auto&) { communicator.reset(); });
}

TEST_P(BackEnd, StopsWaitingWhenAborted) {
  expect_every_call_to_fail(Seconds{60}, "told to stop", [](auto&, AbortSignal& abort) {
    std::this_thread::sleep_for(Seconds{0.01});  // Most likely, rank 0 is asleep by then.
    abort.raise("told to stop");
  });
}

TEST_P(BackEnd, ListsEachRanksCallWhenAllReducesDiffer) {
  for (const std::size_t count : {0, 8, 100'000}) {
    expect_calls_to_differ(
        [&](Communicator& group, bool odd) {
          std::vector<float> data(odd ? count : 4);
          group.all_reduce(data.data(), data.size(), DType::kFloat32);
        },
        AllOf(HasSubstr("differ in size"), HasSubstr("call 2: all_reduce of 4 float32"),
              HasSubstr(text("call 2: all_reduce of ", count, " float32"))));
  }
  expect_calls_to_differ(
      [](Communicator& group, bool odd) {
        std::int64_t word = 0;
        group.all_reduce(&word, 1, odd ? DType::kFloat64 : DType::kInt64);
      },
      HasSubstr("differ in type"));
}

TEST_P(BackEnd, SeesBroadcastsThatDiffer) {
  const auto broadcast = [](Communicator& group, int root) {
    std::array<std::byte, 8> bytes{};
    group.broadcast(bytes, root);
  };
  expect_calls_to_differ([&](Communicator& group, bool) { broadcast(group, group.rank()); },
                         HasSubstr("differ in root"));  // All only send.
  expect_calls_to_differ([&](Communicator& group, bool odd) { broadcast(group, odd ? 0 : group.size() - 1); },
                         HasSubstr("differ in root"));  // All only wait.
  expect_calls_to_differ([&](Communicator& group, bool odd) { odd ? broadcast(group, group.rank()) : void(); },
                         HasSubstr("differ in kind"));
}

TEST_P(BackEnd, SeesTransfersThatDifferWithinACall) {
  for (const auto& [sent, expected] : {std::pair{0, 4}, {4, 0}, {4, 8}, {8, 4}}) {
    expect_calls_to_differ(
        [&](Communicator& group, bool odd) {
          std::vector<std::byte> bytes(odd ? sent : expected);
          const Send send{0, bytes};
          const Receive receive{group.size() - 1, bytes};
          group.begin_call({.name = "gather"});
          group.exchange({&send, odd ? 1U : 0U}, {&receive, group.rank() == 0 ? 1U : 0U});
          group.end_call();
        },
        HasSubstr(text("sent ", sent, " bytes where rank 0 expected ", expected)));
  }
}

class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { ::setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST(SharedMemory, FallsBackToTcpAndSaysWhy) {
  WarningLog log;
  const FileSizeLimit limit{1 << 20};
  run_bootstrapped(3, [&](Bootstrap& bootstrap) {
    const auto communicator = connect_automatically(bootstrap, {}, log);
    EXPECT_EQ(communicator->transport(), "tcp");
    EXPECT_THAT(HostValues{*communicator}.all_gather(text(bootstrap.rank())), testing::ElementsAre("0", "1", "2"));
    EXPECT_THROW(connect_shared_memory(bootstrap, {}, log), InputError);
  });
  EXPECT_THAT(log.warnings, testing::ElementsAre(HasSubstr("`ulimit -f` allows 1")));
}

TEST(SharedMemory, ABufferThatDoesNotFitIsPrivate) {
  WarningLog log;
  const FileSizeLimit limit{6 << 20};
  run_bootstrapped(2, [&](Bootstrap& bootstrap) {
    const auto communicator = connect_automatically(bootstrap, {}, log);
    EXPECT_EQ(communicator->transport(), "shm");
    expect_correct_collectives(*communicator);
  });
  EXPECT_THAT(log.warnings, testing::ElementsAre(HasSubstr("private memory")));
}

TEST(SharedMemory, SeesThatAProcessWasKilled) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const FileDescriptor from_child{ends[0]};
  FileDescriptor to_parent{ends[1]};
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    const Segment segment = Segment::create(4096);
    segment.data()[7] = std::byte{42};
    const SegmentAddress address = segment.address();
    if (::write(to_parent.get(), &address, sizeof address) > 0) ::sleep(60);
    ::_exit(1);
  }
  to_parent = {};
  SegmentAddress address;
  ASSERT_EQ(::read(from_child.get(), &address, sizeof address), sizeof address);
  const Segment segment = Segment::open(address, 4096);
  EXPECT_FALSE(segment.owner_is_gone());
  ::kill(child, SIGKILL);
  ::waitpid(child, nullptr, 0);
  EXPECT_TRUE(segment.owner_is_gone());
  EXPECT_EQ(segment.data()[7], std::byte{42});
}

TEST(Tcp, DropsACallerWithAnotherToken) {
  WarningLog log;
  AbortSignal abort;
  run_bootstrapped(2, [&](Bootstrap& bootstrap) {
    const auto communicator =
        connect_tcp(bootstrap, {.patience = {.abort = &abort}, .token = text("token ", bootstrap.rank())}, log);
    EXPECT_THROW(HostValues{*communicator}.barrier(), GroupError);
    abort.raise("the caller has given up");
  });
  EXPECT_THAT(log.warnings, testing::ElementsAre(HasSubstr("rank 0 dropped a connection from 127.0.0.1")));
}

TEST(Tcp, NamesAPeerThatNoLongerListens) {
  SilentLog log;
  std::latch gone{2};
  run_bootstrapped(2, [&](Bootstrap& bootstrap) {
    auto communicator = connect_tcp(bootstrap, {}, log);
    if (bootstrap.rank() == 0) communicator.reset();
    gone.arrive_and_wait();
    if (!communicator) return;
    EXPECT_THAT([&] { HostValues{*communicator}.barrier(); },
                ThrowsMessage<GroupError>(HasSubstr("rank 1 cannot reach rank 0 (127.0.0.1:")));
  });
}

}  // namespace
}  // namespace lockstep
