// A stand-in for a GPU, for the trainer's own code. LibTorch and the kernels run on the CPU, and this counts the
// calls that would be slow on a GPU.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "collectives/communicator.h"
#include "tests/kernels/forwarding_device.h"
#include "worker/compute/compute.h"

namespace lockstep {

struct CardCounts {
  std::atomic<int> waits{0};
  std::atomic<int> allocations{0};
  std::atomic<int> update_launches{0};
};

class CountingDevice final : public ForwardingDevice, UpdateKernels {
 public:
  explicit CountingDevice(CardCounts& counts) : counts_(counts) {}

  [[nodiscard]] bool is_host() const override { return false; }
  void synchronize() override { ++counts_.waits; }
  Buffer allocate(std::size_t bytes) override {
    ++counts_.allocations;
    return ForwardingDevice::allocate(bytes);
  }
  Buffer allocate_host(std::size_t bytes) override { return allocate(bytes); }
  UpdateKernels& updates() override { return *this; }
  std::string fault() override { return failed ? "device-side assert triggered" : ""; }

  void use_on_this_thread() override {
    const std::scoped_lock lock{mutex_};
    selected_by_.insert(std::this_thread::get_id());
  }
  [[nodiscard]] bool is_selected() {
    const std::scoped_lock lock{mutex_};
    return selected_by_.contains(std::this_thread::get_id());
  }

  std::atomic<bool> failed{false};

 private:
  UpdateKernels& launch() {
    ++counts_.update_launches;
    return ForwardingDevice::updates();
  }
  void update(const UpdateTarget& target, const float* gradient, std::size_t count, const UpdateRule& rule) override {
    launch().update(target, gradient, count, rule);
  }
  void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) override {
    launch().update_average(average, weights, count, averaging);
  }
  void update_all(std::span<const DenseUpdate> updates) override { launch().update_all(updates); }
  void update_rows(const UpdateTarget& target, const Rows& gradient, std::int64_t width,
                   const UpdateRule& rule) override {
    launch().update_rows(target, gradient, width, rule);
  }
  void read_row_averages(float* to, const UpdateTarget& target, TableShape table, Averaging averaging) override {
    launch().read_row_averages(to, target, table, averaging);
  }

  CardCounts& counts_;
  std::mutex mutex_;
  std::set<std::thread::id> selected_by_;
};

class CountingCompute final : public Compute {
 public:
  explicit CountingCompute(CardCounts& counts) : card(counts) { card.use_on_this_thread(); }

  [[nodiscard]] c10::Device device() const override { return c10::kCPU; }
  Device& kernels() override { return card; }
  [[nodiscard]] bool has_hardware_for(Precision /*precision*/) const override { return true; }
  void seed(std::uint64_t /*seed*/, RnnDropout rnn_dropout) override {
    rnn_reseeds += rnn_dropout == RnnDropout::kReseeded ? 1 : 0;
  }

  Batch pin(Batch batch) override {
    calls_without_the_card += card.is_selected() ? 0 : 1;
    ++pinned;
    return batch;
  }
  Batch upload(Batch batch) override {
    calls_without_the_card += card.is_selected() ? 0 : 1;
    ++uploaded;
    return batch;
  }

  [[nodiscard]] bool has_graphs() const override { return true; }
  std::unique_ptr<Graph> record(const std::function<void()>& pass) override {
    struct Counted final : Graph {
      explicit Counted(int& count) : replays(count) {}
      void replay() override { ++replays; }
      int& replays;
    };
    pass();
    return std::make_unique<Counted>(replays);
  }

  void charge(std::int64_t /*bytes*/) override {}
  [[nodiscard]] MemoryUse memory() const override { return {}; }
  void release_cache() override {}

  CountingDevice card;
  int rnn_reseeds = 0;
  int replays = 0;
  std::atomic<int> pinned{0};
  std::atomic<int> uploaded{0};
  std::atomic<int> calls_without_the_card{0};
};

class CountingCommunicator final : public Communicator {
 public:
  CountingCommunicator(Communicator& inner, CardCounts& counts) : inner_(inner), counts_(counts), device_(counts) {}

  [[nodiscard]] int rank() const override { return inner_.rank(); }
  [[nodiscard]] int size() const override { return inner_.size(); }
  Device& device() override { return device_; }
  [[nodiscard]] std::string transport() const override { return inner_.transport(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return inner_.algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return inner_.bytes_sent(); }
  void all_reduce(void* data, std::size_t count, DType type) override { inner_.all_reduce(data, count, type); }
  void broadcast(std::span<std::byte> bytes, int root) override { inner_.broadcast(bytes, root); }
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    inner_.exchange(sends, receives);
  }
  void wait() override { ++counts_.waits; }

 private:
  Communicator& inner_;
  CardCounts& counts_;
  CountingDevice device_;
};

}  // namespace lockstep
