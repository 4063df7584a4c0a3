// This is a program of its own, since it replaces the global allocator to count allocations.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "tests/collectives/sparse/gradients.h"
#include "tests/support/ranks.h"

namespace {

thread_local int allocations = 0;

}  // namespace

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  ++allocations;
  void* data = nullptr;
  if (posix_memalign(&data, static_cast<std::size_t>(alignment), bytes) != 0) throw std::bad_alloc{};
  return data;
}
void* operator new(std::size_t bytes) { return operator new(bytes, std::align_val_t{alignof(std::max_align_t)}); }
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, std::size_t) noexcept { std::free(data); }
void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
void operator delete(void* data, std::size_t, std::align_val_t) noexcept { std::free(data); }

namespace lockstep {
namespace {

// Excludes the transport's allocations, since timing decides when its queues reach their full depth.
class Uncounted final : public Communicator {
 public:
  explicit Uncounted(Communicator& real) : real_(real) {}

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  Device& device() override { return real_.device(); }
  [[nodiscard]] std::string transport() const override { return real_.transport(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override { return real_.algorithm(bytes); }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return real_.bytes_sent(); }
  Buffer allocate(std::size_t bytes) override { return real_.allocate(bytes); }
  void broadcast(std::span<std::byte> bytes, int root) override { real_.broadcast(bytes, root); }
  void wait() override { real_.wait(); }

  void all_reduce(void* data, std::size_t count, DType type) override {
    const int before = allocations;
    real_.all_reduce(data, count, type);
    allocations = before;
  }
  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    const int before = allocations;
    real_.exchange(sends, receives);
    allocations = before;
  }

 private:
  Communicator& real_;
};

class SteadyStep : public testing::TestWithParam<int> {};

TEST_P(SteadyStep, AllocatesNoHeapMemory) {
  run_ranks(GetParam(), [](Communicator& real) {
    Uncounted group{real};
    const TableShape table{20'000, 4};
    for (const SparseScheme scheme : kConcreteSparseSchemes) {
      Reduction reduction{group, {table}, {scheme}, Link{}};
      for (int step = 0; step < 6; ++step) {
        const std::vector mine{Lookups{uniform_ids(3000, table.rows, derive_seed(1, step, group.rank())), table, 2}};
        allocations = 0;
        reduction.step(mine);
        EXPECT_EQ(allocations == 0, step > 0) << name_of(scheme) << ", step " << step;
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, SteadyStep, testing::Values(2, 3));

}  // namespace
}  // namespace lockstep
