// Stands in for a GPU and its communicator: calls only queue their work, and nothing runs before wait(). Code that
// reads device memory from the host, or reuses a buffer too early, gets wrong answers here as it would on a GPU.
#pragma once

#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

using Queue = std::vector<std::function<void()>>;

// Like a GPU's merger, it knows only an upper bound on its count when finish() returns.
class QueuedMergerStandIn final : public RowMerger {
 public:
  QueuedMergerStandIn(Queue& queue, std::unique_ptr<RowMerger> real, TableShape table)
      : queue_(queue), real_(std::move(real)), row_bytes_(table.row_bytes()) {}

  void clear() override {
    added_ = 0;
    queue_.emplace_back([this] { real_->clear(); });
  }
  void add(const std::int64_t* ids, const void* values, std::size_t count) override {
    added_ += count;
    queue_.emplace_back([=, this] { real_->add(ids, values, count); });
  }
  Rows finish() override {
    ids_.assign(added_, -1);
    values_.assign(added_ * row_bytes_, std::byte{0xff});
    queue_.emplace_back([this] {
      const Rows rows = real_->finish();
      count_ = *rows.count;
      std::copy_n(rows.ids, rows.capacity, ids_.data());
      std::copy_n(static_cast<const std::byte*>(rows.values), rows.capacity * row_bytes_, values_.data());
    });
    return {ids_.data(), values_.data(), &count_, added_};
  }

 private:
  Queue& queue_;
  std::unique_ptr<RowMerger> real_;
  std::size_t row_bytes_;
  std::size_t added_ = 0;
  std::int64_t count_ = -1;
  std::vector<std::int64_t> ids_;
  std::vector<std::byte> values_;
};

class QueuedStandIn final : public Communicator, Device, RowKernels {
 public:
  struct Tally {
    int waits = 0;
    int exchanges = 0;
    int all_reduces = 0;
    int allocations = 0;
    std::size_t bytes_allocated = 0;
  };

  explicit QueuedStandIn(Communicator& real) : real_(real) {}

  Tally take_tally() { return std::exchange(tally_, {}); }

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  Device& device() override { return *this; }
  [[nodiscard]] std::string transport() const override { return "queued"; }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return real_.algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return real_.bytes_sent(); }

  // The communicator's queue, which the device shares.
  Buffer allocate(std::size_t bytes) override {
    ++tally_.allocations;
    tally_.bytes_allocated += bytes;
    Buffer buffer = real_.device().allocate(bytes);
    std::fill_n(buffer.data(), bytes, std::byte{0});
    return buffer;
  }
  void all_reduce(void* data, std::size_t count, DType type) override {
    ++tally_.all_reduces;
    queue_.emplace_back([=, this] { real_.all_reduce(data, count, type); });
  }
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    ++tally_.exchanges;
    queue_.emplace_back([this, out = std::vector(sends.begin(), sends.end()),
                         in = std::vector(receives.begin(), receives.end())] { real_.exchange(out, in); });
  }
  void wait() override {
    ++tally_.waits;
    for (const auto& work : std::exchange(queue_, {})) work();
  }
  void broadcast(std::span<std::byte>, int) override { unexpected(); }

 private:
  [[noreturn]] static void unexpected() { throw std::logic_error("the sparse all-reduce has no need of this call"); }
  RowKernels& real_rows() { return real_.device().rows(); }

  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] std::string name() const override { return "queued stand-in"; }
  [[nodiscard]] void* stream() const override { return nullptr; }
  Buffer allocate_host(std::size_t bytes) override { return allocate(bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override {
    queue_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  void zero(void* data, std::size_t bytes) override {
    queue_.emplace_back([=] { std::memset(data, 0, bytes); });
  }
  RowKernels& rows() override { return *this; }
  void use_on_this_thread() override { unexpected(); }
  std::unique_ptr<Event> make_event() override { unexpected(); }
  void record(Event&) override { unexpected(); }
  void wait_for(const Event&) override { unexpected(); }
  bool idle() override { unexpected(); }
  void synchronize() override { unexpected(); }
  DenseKernels& dense() override { unexpected(); }
  UpdateKernels& updates() override { unexpected(); }

  std::unique_ptr<RowMerger> make_merger(TableShape table) override {
    return std::make_unique<QueuedMergerStandIn>(queue_, real_rows().make_merger(table), table);
  }
  void count_by_owner(std::int64_t* counts, const Rows& rows, OwnerHash owners) override {
    queue_.emplace_back([=, this] { real_rows().count_by_owner(counts, rows, owners); });
  }
  void group_by_owner(std::int64_t* ids, void* values, const Rows& rows, TableShape table, OwnerHash owners) override {
    queue_.emplace_back([=, this] { real_rows().group_by_owner(ids, values, rows, table, owners); });
  }
  void to_dense(void* dense, const Rows& rows, TableShape table) override {
    queue_.emplace_back([=, this] { real_rows().to_dense(dense, rows, table); });
  }
  void from_dense(std::int64_t* ids, void* values, std::int64_t* count, const void* dense, TableShape table) override {
    queue_.emplace_back([=, this] { real_rows().from_dense(ids, values, count, dense, table); });
  }

  Communicator& real_;
  Queue queue_;
  Tally tally_;
};

}  // namespace lockstep
