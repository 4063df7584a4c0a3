#include "collectives/nccl/nccl_communicator.h"

#include <array>
#include <atomic>
#include <exception>

#include "collectives/native_collectives.h"
#include "collectives/nccl/nccl_handle.h"
#include "collectives/own_transfers.h"

namespace lockstep {
namespace {

struct NcclType {
  ncclDataType_t type;
  std::size_t bytes;
};

// In the order of NativeCollectives' enums.
constexpr std::array<NcclType, 8> kNcclTypes{{{ncclInt8, 1},
                                              {ncclUint8, 1},
                                              {ncclInt32, 4},
                                              {ncclInt64, 8},
                                              {ncclFloat16, 2},
                                              {ncclBfloat16, 2},
                                              {ncclFloat32, 4},
                                              {ncclFloat64, 8}}};
constexpr std::array kNcclOperations{ncclSum, ncclAvg, ncclProd, ncclMin, ncclMax};

// No sum of these is zero, whether they are added as integers or as doubles.
constexpr std::int64_t kAborted = 0x3ff0'0000'0000'0001;

Buffer zero_word(Device& device) {
  Buffer word = device.allocate_host(sizeof(std::int64_t));
  *word.as<std::int64_t>() = 0;
  return word;
}

class NcclCommunicator final : public Communicator, NativeCollectives {
 public:
  NcclCommunicator(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience limits,
                   NcclHandle::BeforeAbort before_abort)
      : rank_(bootstrap.rank()),
        size_(bootstrap.size()),
        device_(std::move(device)),
        abort_mark_(zero_word(*device_)),
        nccl_(bootstrap, device_, limits, [this, then = std::move(before_abort)](const std::string& why) {
          std::atomic_ref{*abort_mark_.as<std::int64_t>()} = kAborted;
          if (then) then(why);
        }) {}

  ~NcclCommunicator() override {
    // An orderly close needs the peers, which may be anywhere if an exception is propagating.
    if (std::uncaught_exceptions() == 0) nccl_.close([&] { return device_->idle(); });
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }
  [[nodiscard]] Device& device() override { return *device_; }
  [[nodiscard]] std::string transport() const override { return "nccl"; }
  [[nodiscard]] std::string algorithm(std::size_t /*bytes*/) const override { return "nccl"; }
  // NCCL does not report its traffic, so collectives are counted as what a ring would send.
  [[nodiscard]] std::uint64_t bytes_sent() const override { return bytes_sent_; }
  [[nodiscard]] NativeCollectives* native() override { return this; }

  void all_reduce(void* data, std::size_t count, DType type) override {
    const Type summed = type == DType::kInt64     ? Type::kInt64
                        : type == DType::kFloat32 ? Type::kFloat32
                                                  : Type::kFloat64;
    reduce_all(data, count, {summed, Operation::kSum});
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
      const ncclResult_t closed = ncclGroupEnd();  // Even after a failure, or this thread's NCCL group stays open.
      return posted == ncclSuccess ? closed : posted;
    });
  }

  void wait() override {
    nccl_.wait_until("transfer", [&] { return device_->idle(); });
  }

  // An aborted kernel stops waiting for its input, but still forwards what its buffer held. The seals are
  // pseudo-random, so that a partial sum of an earlier seal is not mistaken for the full sum of a later one.
  [[nodiscard]] std::int64_t next_seal() override { return (seal_ = (seal_ * 48'271) % 2'147'483'647); }
  [[nodiscard]] const std::int64_t* abort_mark() const override { return abort_mark_.as<std::int64_t>(); }

 private:
  void reduce_all(void* data, std::size_t count, Rule rule) override {
    if (count == 0) return;
    nccl_.issue("all-reduce", [&](ncclComm_t comm) {
      return ncclAllReduce(data, data, count, type_of(rule).type, operation_of(rule), comm, stream());
    });
    bytes_sent_ += 2 * count * type_of(rule).bytes * (size_ - 1) / size_;
  }

  void reduce_scatter(void* part, const void* whole, std::size_t part_count, Rule rule) override {
    if (part_count == 0) return;
    nccl_.issue("reduce-scatter", [&](ncclComm_t comm) {
      return ncclReduceScatter(whole, part, part_count, type_of(rule).type, operation_of(rule), comm, stream());
    });
    bytes_sent_ += part_count * type_of(rule).bytes * (size_ - 1);
  }

  void all_gather(void* whole, const void* part, std::size_t part_bytes) override {
    if (part_bytes == 0) return;
    nccl_.issue("all-gather",
                [&](ncclComm_t comm) { return ncclAllGather(part, whole, part_bytes, ncclUint8, comm, stream()); });
    bytes_sent_ += part_bytes * (size_ - 1);
  }

  static NcclType type_of(Rule rule) { return kNcclTypes[static_cast<std::size_t>(rule.type)]; }

  // Some releases of NCCL get the average of one rank wrong.
  [[nodiscard]] ncclRedOp_t operation_of(Rule rule) const {
    return size_ == 1 ? ncclSum : kNcclOperations[static_cast<std::size_t>(rule.operation)];
  }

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
  std::shared_ptr<Device> device_;
  Buffer abort_mark_;
  NcclHandle nccl_;
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience limits,
                                           std::function<void(const std::string&)> before_abort) {
  device->use_on_this_thread();
  return std::make_unique<NcclCommunicator>(bootstrap, std::move(device), limits, std::move(before_abort));
}

}  // namespace lockstep
