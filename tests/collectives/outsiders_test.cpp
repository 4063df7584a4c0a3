// Clients that are not part of the job connect to the listener of a group that the test has made on loopback.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <latch>

#include "base/file_descriptor.h"
#include "base/random.h"
#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/host_values.h"
#include "collectives/shm/segment.h"
#include "collectives/tcp/handshake.h"
#include "tests/support/messages.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

constexpr std::string_view kToken = "0123456789abcdef";

// Keeps the last value that this rank sent to the others, which is its PeerAddress.
class RecordingBootstrap final : public Bootstrap {
 public:
  explicit RecordingBootstrap(Bootstrap& real) : real_(real) {}

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  std::vector<std::string> all_gather(const std::string& mine) override { return real_.all_gather(last = mine); }
  std::string broadcast(const std::string& rank_zeros) override { return real_.broadcast(rank_zeros); }

  std::string last;

 private:
  Bootstrap& real_;
};

FileDescriptor call(std::uint16_t port, const std::string& words) {
  FileDescriptor socket{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  ::send(socket.get(), words.data(), words.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  return socket;
}

// `outsiders` connects to rank 0 while that waits for its peers, as a host's backlog may be too short to hold all the
// connections. Returns the log.
std::string sum_despite(const std::function<std::vector<FileDescriptor>(std::uint16_t port)>& outsiders) {
  RecordingLog log;
  std::latch called{2};
  run_bootstrapped(3, [&](Bootstrap& real) {
    RecordingBootstrap bootstrap{real};
    const auto group = connect_tcp(bootstrap, {.patience = {Seconds{60}}, .token = std::string{kToken}}, log);
    const std::uint16_t port = PeerAddress::decode(real.broadcast(bootstrap.last)).port;
    std::vector<FileDescriptor> held;
    if (real.rank() == 1) held = outsiders(port);
    if (real.rank() > 0) called.arrive_and_wait();
    EXPECT_THAT(HostValues{*group}.all_gather(text(real.rank())), testing::ElementsAre("0", "1", "2"));
    real.all_gather("");
  });
  return log.lines();
}

TEST(Outsiders, SilentSlowOrEndlessClientsDoNotBlockPeers) {
  sum_despite([](std::uint16_t port) {
    std::vector<FileDescriptor> held;
    held.push_back(call(port, std::string(4 << 20, 'x')));
    for (int caller = 0; caller < 300; ++caller)
      held.push_back(call(port, introduction(1, kToken).substr(0, caller % 20)));
    return held;
  });
}

TEST(Outsiders, WrongHandshakesAreDroppedWithFewWarnings) {
  const std::string log = sum_despite([](std::uint16_t port) {
    Random random{8};
    std::vector<FileDescriptor> held;
    for (const int rank : {-1, 0, 3, INT32_MAX, INT32_MIN}) held.push_back(call(port, introduction(rank, kToken)));
    for (int caller = 0; caller < 200; ++caller) {
      std::string words = introduction(1 + caller % 2, kToken);
      char& letter = words[sizeof(int) + random.below(kToken.size())];
      letter = static_cast<char>(letter ^ (1 + random.below(255)));
      FileDescriptor socket = call(port, words.substr(0, random.below(2) == 0 ? words.size() : random.below(20)));
      if (random.below(2) == 0) held.push_back(std::move(socket));
    }
    return held;
  });
  EXPECT_TRUE(mentions(log, {"rank 0 dropped a connection from 127.0.0.1", "further ones in silence"}));
  EXPECT_LT(std::ranges::count(log, '\n'), 10);
  EXPECT_THAT(log, testing::Not(testing::HasSubstr(std::string{kToken})));
}

TEST(Outsiders, CannotOpenSharedMemory) {
  const mode_t before = ::umask(0);
  const shm::Segment segment = shm::Segment::create(4096);
  ::umask(before);
  struct stat status{};
  ASSERT_EQ(::fstat(static_cast<int>(segment.address().descriptor), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);
  EXPECT_EQ(status.st_uid, ::geteuid());
  EXPECT_EQ(status.st_nlink, 0);  // It has no name in any folder.
}

}  // namespace
}  // namespace lockstep
