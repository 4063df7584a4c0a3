#include "collectives/mpi/connect.h"

#include <thread>

#include "collectives/transport/transfer_queue.h"
#include "collectives/transport/transport_communicator.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

// Longer transfers go as several messages: MPI counts in ints, and shows progress only when a message ends.
constexpr std::size_t kLongestMessage = 4 << 20;

// MPI offers nothing to sleep on, and moves bytes only while it is called. Naps that grow with the wait free the core,
// and delay the end of a wait by a small share of its length.
void idle(Wait& wait, int rank, int awaited_rank) {
  if (wait.spin()) return;
  wait.check(rank, awaited_rank);
  std::this_thread::sleep_for(std::min(wait.idle() / 8, Seconds{1e-3}));
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(MpiRuntime& runtime, Patience patience)
      : runtime_(runtime), patience_(patience), sends_(runtime.size()), receives_(runtime.size()) {
    // A communicator of its own keeps these messages apart from any others. It inherits MPI_ERRORS_RETURN.
    MpiHandle request = 0;
    const int neighbour = (rank() + 1) % size();
    require(mpi_.comm_idup(mpi_.comm_world, world_.get(), &request), neighbour);
    try {
      complete(request, neighbour);
    } catch (const GroupError&) {
      std::ignore = world_.release();  // MPI cannot cancel the duplication, and may yet write here.
      throw;
    }
  }

  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override {
    if (!failed_) mpi_.comm_free(world_.get());
  }

  [[nodiscard]] int rank() const override { return runtime_.rank(); }
  [[nodiscard]] int size() const override { return runtime_.size(); }
  [[nodiscard]] std::string name() const override { return "mpi"; }

 private:
  using Requests = TransferQueue<MpiHandle>;

  std::uint64_t start_send(int to, std::span<const std::byte> bytes) override {
    return start(mpi_.isend, bytes, to, sends_[to]);
  }

  std::uint64_t start_receive(int from, std::span<std::byte> bytes) override {
    return start(mpi_.irecv, bytes, from, receives_[from]);
  }

  template <class Call, class Bytes>
  std::uint64_t start(Call call, Bytes bytes, int peer, Requests& requests) {
    std::uint64_t number = 0;
    for (std::size_t done = 0; done < bytes.size(); done += kLongestMessage) {
      const int count = static_cast<int>(std::min(kLongestMessage, bytes.size() - done));
      MpiHandle request = 0;
      require(call(bytes.data() + done, count, mpi_.byte, peer, 0, *world_, &request), peer);
      number = requests.push(request);
    }
    return number;
  }

  void finish(Transfer transfer) override {
    Requests& requests = (transfer.outgoing ? sends_ : receives_)[transfer.peer];
    for (; !requests.has_finished(transfer.number); requests.pop()) complete(requests.front(), transfer.peer);
  }

  void complete(MpiHandle& request, int peer) {
    Wait wait{patience_, 3 * kBriefSpin};  // Longer than elsewhere, since nothing ends a nap early.
    while (true) {
      int done = 0;
      require(mpi_.test(&request, &done, mpi_.status_ignore), peer);
      if (done != 0) return;
      try {
        idle(wait, rank(), peer);
      } catch (const GroupError&) {
        abandon();
        throw;
      }
    }
  }

  void require(int code, int peer) {
    if (code == 0) return;
    abandon();
    throw lost_peer(rank(), peer, mpi_.describe(code));
  }

  // Withdraws the receives, whose memory the caller is about to free. MPI has no sure way to withdraw a send.
  void abandon() override {
    failed_ = true;
    runtime_.skip_finalize();
    for (Requests& requests : receives_) {
      for (MpiHandle& request : requests.pending()) {
        if (request == mpi_.request_null) continue;
        mpi_.cancel(&request);
        mpi_.request_free(&request);
      }
    }
  }

  MpiRuntime& runtime_;
  const MpiLibrary& mpi_ = runtime_.library();
  Patience patience_;
  std::unique_ptr<MpiHandle> world_ = std::make_unique<MpiHandle>();
  std::vector<Requests> sends_;
  std::vector<Requests> receives_;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<Communicator> connect_mpi(MpiRuntime& runtime, Patience patience) {
  return make_communicator(std::make_unique<MpiTransport>(runtime, patience), patience);
}

}  // namespace lockstep
