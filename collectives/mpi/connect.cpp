#include "collectives/mpi/connect.h"

#include "collectives/transport/transfer_queue.h"
#include "collectives/transport/transport_communicator.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

// Longer transfers go as several messages: MPI counts in ints, and shows progress only when a message ends.
constexpr std::size_t kLongestMessage = 4 << 20;

class MpiTransport final : public Transport {
 public:
  MpiTransport(MpiRuntime& runtime, Patience limits)
      : runtime_(runtime), limits_(limits), sends_(runtime.size()), receives_(runtime.size()) {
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
    Wait wait{limits_, 3 * kBriefSpin};  // Spins longer than TCP, since no message can end a sleep early.
    while (true) {
      int done = 0;
      require(mpi_.test(&request, &done, mpi_.status_ignore), peer);
      if (done != 0) return;
      if (wait.spin()) continue;
      try {
        wait.check(rank(), peer);
      } catch (const GroupError&) {
        abandon();
        throw;
      }
      wait.back_off();  // MPI has nothing to block on, and makes progress only while it is called.
    }
  }

  void require(int code, int peer) {
    if (code == 0) return;
    abandon();
    throw PeerError{{PeerError::kLost, rank(), peer, mpi_.describe(code)}};
  }

  // Cancels the receives, whose memory the caller is about to free. MPI has no reliable way to cancel a send.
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
  Patience limits_;
  std::unique_ptr<MpiHandle> world_ = std::make_unique<MpiHandle>();
  std::vector<Requests> sends_;
  std::vector<Requests> receives_;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<Communicator> connect_mpi(MpiRuntime& runtime, Patience limits) {
  return make_communicator(std::make_unique<MpiTransport>(runtime, limits), limits);
}

}  // namespace lockstep
