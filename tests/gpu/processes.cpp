#include "tests/gpu/processes.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <set>

#include "base/text.h"
#include "collectives/nccl/nccl_communicator.h"
#include "kernels/cuda/cuda_device.h"
#include "tests/gpu/harness.h"

namespace lockstep::harness {
namespace {

constexpr int kMostRanks = 8;

// Memory that the children share.
struct Board {
  pthread_barrier_t barrier;
  std::array<std::size_t, kMostRanks> lengths;
  std::array<std::array<char, 1 << 16>, kMostRanks> notes;
};

std::shared_ptr<Board> make_board(int size) {
  void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  expect(memory != MAP_FAILED, "there is memory to share");
  std::shared_ptr<Board> board{static_cast<Board*>(memory), [](Board* owned) { munmap(owned, sizeof(Board)); }};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, static_cast<unsigned>(size));
  return board;
}

// It needs no deadline: when one child fails, the parent ends the rest.
class BoardBootstrap final : public Bootstrap {
 public:
  BoardBootstrap(Board& board, int rank, int size) : board_(board), rank_(rank), size_(size) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  std::string broadcast(const std::string& rank_zeros) override { return all_gather(rank_zeros).front(); }

  std::vector<std::string> all_gather(const std::string& mine) override {
    expect(mine.size() <= board_.notes[rank_].size(), "a bootstrap message is short");
    board_.lengths[rank_] = mine.copy(board_.notes[rank_].data(), mine.size());
    pthread_barrier_wait(&board_.barrier);
    std::vector<std::string> all(size_);
    for (int rank = 0; rank < size_; ++rank) all[rank].assign(board_.notes[rank].data(), board_.lengths[rank]);
    pthread_barrier_wait(&board_.barrier);
    return all;
  }

 private:
  Board& board_;
  int rank_;
  int size_;
};

// Returns the first status that is not zero.
int run_children(int count, const std::function<int(int)>& body) {
  std::cout.flush();
  std::set<pid_t> children;
  for (int index = 0; index < count; ++index) {
    const pid_t child = fork();
    expect(child >= 0, "a process can be started");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      _exit(body(index));
    }
    children.insert(child);
  }
  int result = 0;
  for (int status = 0; !children.empty() && children.erase(wait(&status)) != 0;) {
    if (result != 0 || status == 0) continue;
    result = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    if (WIFSIGNALED(status)) std::cout << "FAILED   a rank ended by signal " << WTERMSIG(status) << "\n";
    for (const pid_t child : children) kill(child, SIGKILL);
  }
  return result;
}

int ranks_for(std::string_view placement) {
  const int cards = run_children(1, [](int) { return std::min(static_cast<int>(visible_gpus().size()), kMostRanks); });
  return placement == "cards" || cards == 0 ? cards : 2;
}

}  // namespace

int run_processes(std::string_view placement, const std::function<void(Bootstrap&, const Connect&)>& body) {
  if (placement != "cards" && placement != "one-card") {
    std::cerr << "say where the ranks run: cards or one-card\n";
    return kExitBadInput;
  }
  const int size = ranks_for(placement);
  if (size == 0) return run(std::string{placement}, [] { throw Skip{"there is no GPU"}; });
  setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
  const auto board = make_board(size);
  return run_children(size, [&](int rank) {
    BoardBootstrap bootstrap{*board, rank, size};
    const Connect connect = [&](Patience limits) {
      return connect_nccl(bootstrap, make_cuda_device(placement == "cards" ? rank : 0), limits);
    };
    return run(text(placement, ", rank ", rank, " of ", size), [&] {
      if (placement == "one-card") {
        // NCCL refuses two ranks on one GPU unless it takes them for two hosts, which then talk over sockets.
        setenv("NCCL_HOSTID", text("lockstep-", rank).c_str(), 1);
        setenv("NCCL_IB_DISABLE", "1", 1);
        try {
          connect({.timeout = Seconds{60}});
        } catch (const GroupError& error) {
          throw Skip{error.what()};
        }
      }
      body(bootstrap, connect);
    });
  });
}

}  // namespace lockstep::harness
