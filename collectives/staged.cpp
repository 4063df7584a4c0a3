#include "collectives/staged.h"

#include <bit>
#include <vector>

#include "base/text.h"
#include "collectives/extent.h"
#include "collectives/own_transfers.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

constexpr std::size_t kStageBytes = 2 << 20;
constexpr std::size_t kStages = 3;  // One piece leaves the GPU, one is in the collective, and one goes back.

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(std::unique_ptr<Communicator> host, std::unique_ptr<Device> device, Patience limits)
      : host_(std::move(host)), device_(std::move(device)), limits_(limits) {
    reserve(kStages * kStageBytes);
  }

  [[nodiscard]] int rank() const override { return host_->rank(); }
  [[nodiscard]] int size() const override { return host_->size(); }
  [[nodiscard]] Device& device() override { return *device_; }
  [[nodiscard]] std::string transport() const override { return "staged " + host_->transport(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override {
    return host_->algorithm(std::min(bytes, kStageBytes));
  }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return host_->bytes_sent(); }

  void all_reduce(void* data, std::size_t count, DType type) override {
    in_pieces({static_cast<std::byte*>(data), count * size_of(type)}, {.to_host = true, .to_gpu = true},
              [&](std::span<std::byte> piece) { host_->all_reduce(piece.data(), piece.size() / size_of(type), type); });
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    require_rank(root, size());
    in_pieces(bytes, {.to_host = rank() == root, .to_gpu = rank() != root},
              [&](std::span<std::byte> piece) { host_->broadcast(piece, root); });
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    make_own_transfers(*this, sends, receives);
    std::size_t bytes = 0;
    for (const Send& send : sends) bytes += send.to == rank() ? 0 : send.bytes.size();
    for (const Receive& receive : receives) bytes += receive.from == rank() ? 0 : receive.bytes.size();
    reserve(bytes);

    std::byte* next = pinned_.data();
    const auto take = [&](std::size_t count) { return std::span{std::exchange(next, next + count), count}; };
    sends_.clear();
    receives_.clear();
    std::span<const std::byte> source;
    std::span<std::byte> copy;
    for (const auto& [to, theirs] : sends) {
      if (to == rank() || theirs.empty()) continue;
      if (theirs.data() != source.data() || theirs.size() != source.size()) {  // Copy an all-gather's part only once.
        source = theirs;
        copy = take(source.size());
        device_->copy(copy.data(), source.data(), source.size());
      }
      sends_.push_back({to, copy});
    }
    const auto from_a_peer = [&](const Receive& receive) { return receive.from != rank() && !receive.bytes.empty(); };
    for (const Receive& receive : receives) {
      if (from_a_peer(receive)) receives_.push_back({receive.from, take(receive.bytes.size())});
    }
    wait();
    host_->exchange(sends_, receives_);
    auto arrived = receives_.begin();
    for (const Receive& receive : receives) {
      if (from_a_peer(receive)) device_->copy(receive.bytes.data(), (arrived++)->bytes.data(), receive.bytes.size());
    }
  }

  void wait() override {
    Wait wait{limits_, kBriefSpin};
    throw_if_aborted(limits_);
    while (!device_->idle()) {
      if (wait.spin()) continue;
      throw_if_aborted(limits_);
      if (wait.idle() > limits_.timeout) {
        throw GroupError{text("rank ", rank(), "'s GPU did not finish its work in ", limits_.timeout.count(),
                              " s. Check nvidia-smi and the kernel's log on its host.")};
      }
      wait.back_off();
    }
  }

 private:
  struct Copies {
    bool to_host = false;  // From the GPU to the host.
    bool to_gpu = false;
  };

  template <class Collective>
  void in_pieces(std::span<std::byte> bytes, Copies copies, Collective collective) {
    const auto piece = [&](std::size_t index) {
      const Extent range = Extent{0, bytes.size()}.window(index * kStageBytes, kStageBytes);
      return bytes.subspan(range.first, range.count);
    };
    const auto stage = [&](std::size_t index) {
      return std::span{pinned_.data() + index % kStages * kStageBytes, piece(index).size()};
    };
    const auto fetch = [&](std::size_t index) {
      if (copies.to_host && !piece(index).empty()) {
        device_->copy(stage(index).data(), piece(index).data(), piece(index).size());
      }
    };
    const auto give_back = [&](std::size_t index) {
      if (copies.to_gpu) device_->copy(piece(index).data(), stage(index).data(), piece(index).size());
    };

    const std::size_t pieces = (bytes.size() + kStageBytes - 1) / kStageBytes;
    fetch(0);
    for (std::size_t index = 0; index < pieces; ++index) {
      wait();
      if (index > 0) give_back(index - 1);
      fetch(index + 1);
      collective(stage(index));
    }
    if (pieces > 0) give_back(pieces - 1);
  }

  void reserve(std::size_t bytes) {
    if (pinned_.size() >= bytes) return;
    wait();  // A queued copy may still read the old buffer.
    pinned_ = {};
    pinned_ = device_->allocate_host(std::bit_ceil(bytes));
  }

  std::unique_ptr<Communicator> host_;
  std::unique_ptr<Device> device_;
  Patience limits_;
  Buffer pinned_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace

std::unique_ptr<Communicator> stage_through_host(std::unique_ptr<Communicator> host, std::unique_ptr<Device> device,
                                                 Patience limits) {
  device->use_on_this_thread();
  return std::make_unique<StagedCommunicator>(std::move(host), std::move(device), limits);
}

}  // namespace lockstep
