#include "collectives/solo.h"

#include "collectives/own_transfers.h"

namespace lockstep {
namespace {

class SoloCommunicator final : public Communicator {
 public:
  explicit SoloCommunicator(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 1; }
  [[nodiscard]] Device& device() override { return *device_; }
  [[nodiscard]] std::string transport() const override { return "none"; }
  [[nodiscard]] std::string algorithm(std::size_t /*bytes*/) const override { return "none"; }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return 0; }

  void all_reduce(void* /*data*/, std::size_t /*count*/, DType /*type*/) override {}
  void broadcast(std::span<std::byte> /*bytes*/, int root) override { require_rank(root, 1); }
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    make_own_transfers(*this, sends, receives);
  }
  void wait() override { device_->synchronize(); }

 private:
  std::unique_ptr<Device> device_;
};

}  // namespace

std::unique_ptr<Communicator> make_solo_communicator(std::unique_ptr<Device> device) {
  return std::make_unique<SoloCommunicator>(std::move(device));
}

}  // namespace lockstep
