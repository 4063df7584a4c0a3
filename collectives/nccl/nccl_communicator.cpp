#include "collectives/nccl/nccl_communicator.h"

#include <exception>

#include "collectives/nccl/nccl_handle.h"
#include "collectives/own_transfers.h"

namespace lockstep {
namespace {

ncclDataType_t nccl_type(DType type) {
  if (type == DType::kInt64) return ncclInt64;
  return type == DType::kFloat32 ? ncclFloat32 : ncclFloat64;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience)
      : rank_(bootstrap.rank()), size_(bootstrap.size()), device_(std::move(device)), nccl_(bootstrap, patience) {}

  ~NcclCommunicator() override {
    // While an exception passes, the peers may be anywhere.
    if (std::uncaught_exceptions() == 0) nccl_.close([&] { return device_->idle(); });
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] Device& device() override { return *device_; }
  [[nodiscard]] std::string transport() const override { return "nccl"; }
  [[nodiscard]] std::string algorithm(std::size_t /*bytes*/) const override { return "nccl"; }
  // NCCL does not tell, so collectives count as what a ring sends.
  [[nodiscard]] std::uint64_t bytes_sent() const override { return bytes_sent_; }

  void all_reduce(void* data, std::size_t count, DType type) override {
    if (count == 0) return;
    nccl_.issue("all-reduce", [&](ncclComm_t comm) {
      return ncclAllReduce(data, data, count, nccl_type(type), ncclSum, comm, stream());
    });
    const auto ranks = static_cast<std::uint64_t>(size_);
    bytes_sent_ += 2 * (ranks - 1) * count * size_of(type) / ranks;
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    require_rank(root, size_);
    if (bytes.empty()) return;
    nccl_.issue("broadcast", [&](ncclComm_t comm) {
      return ncclBroadcast(bytes.data(), bytes.data(), bytes.size(), ncclUint8, root, comm, stream());
    });
    if ((rank_ + 1) % size_ != root) bytes_sent_ += bytes.size();
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    make_own_transfers(*this, sends, receives);
    nccl_.issue("exchange", [&](ncclComm_t comm) {
      if (const ncclResult_t opened = ncclGroupStart(); opened != ncclSuccess) return opened;
      const ncclResult_t posted = post(comm, sends, receives);
      const ncclResult_t closed = ncclGroupEnd();  // Even after a failure, or this thread would stay in the group.
      return posted == ncclSuccess ? closed : posted;
    });
  }

  void wait() override {
    nccl_.wait_until("transfer", [&] { return device_->idle(); });
  }

  // An aborted kernel stops waiting for its input, but still passes on what its buffer held. The seals are spread out,
  // so that no partial sum of an earlier one passes for a later one's.
  [[nodiscard]] std::int64_t next_seal() override { return (seal_ = (seal_ * 48'271) % 2'147'483'647); }

 private:
  [[nodiscard]] cudaStream_t stream() const { return static_cast<cudaStream_t>(device_->stream()); }

  ncclResult_t post(ncclComm_t comm, std::span<const Send> sends, std::span<const Receive> receives) {
    for (const auto& [to, bytes] : sends) {
      if (to == rank_ || bytes.empty()) continue;
      const ncclResult_t result = ncclSend(bytes.data(), bytes.size(), ncclUint8, to, comm, stream());
      if (result != ncclSuccess && result != ncclInProgress) return result;
      bytes_sent_ += bytes.size();
    }
    for (const auto& [from, bytes] : receives) {
      if (from == rank_ || bytes.empty()) continue;
      const ncclResult_t result = ncclRecv(bytes.data(), bytes.size(), ncclUint8, from, comm, stream());
      if (result != ncclSuccess && result != ncclInProgress) return result;
    }
    return ncclSuccess;
  }

  int rank_;
  int size_;
  std::uint64_t bytes_sent_ = 0;
  std::int64_t seal_ = 1'000'003;
  std::unique_ptr<Device> device_;
  NcclHandle nccl_;
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience) {
  device->use_on_this_thread();
  return std::make_unique<NcclCommunicator>(bootstrap, std::move(device), patience);
}

}  // namespace lockstep
