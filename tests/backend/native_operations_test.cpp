// The back end's operations on our NCCL communicator and the stand-in, with tensors on the CPU.
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include "collectives/nccl/nccl_communicator.h"
#include "python/src/backend/operations.h"
#include "tests/nccl_stand_in/tally.h"
#include "tests/support/ranks.h"

namespace lockstep::backend {
namespace {

constexpr int kRanks = 3;

// Returns a strided tensor with a row for each rank.
at::Tensor multiples(double factor, at::ScalarType type) {
  return at::arange(4 * kRanks).mul(factor).to(type).view({4, kRanks}).t();
}

// Returns how many NCCL sends `body` makes.
int sends_of(const std::function<void(Communicator&)>& body) {
  const int before = nccl_stand_in::tally().sends;
  run_bootstrapped(kRanks, [&](Bootstrap& bootstrap) { body(*connect_nccl(bootstrap, make_cpu_device(), {})); });
  return nccl_stand_in::tally().sends - before;
}

void expect_reductions(Communicator& group, at::ScalarType type, Reduction how, int factor) {
  const at::Tensor expected = multiples(factor, type);
  const at::Tensor mine = multiples(group.rank() + 1, type);
  const at::Tensor part = multiples(0, type)[0];
  reduce_scatter(group, part, mine, how);
  EXPECT_TRUE(part.equal(expected[group.rank()])) << name_of(how);
  reduce_scatter(group, part.zero_(), mine.unbind(), how);
  EXPECT_TRUE(part.equal(expected[group.rank()])) << name_of(how);
  all_reduce(group, mine, how);
  EXPECT_TRUE(mine.equal(expected)) << name_of(how);
}

TEST(NativeOperations, ReductionsAreNcclsOwn) {
  const auto reduce = [](Communicator& group) {
    for (const at::ScalarType type : {at::kBFloat16, at::kFloat}) {
      expect_reductions(group, type, Reduction::kSum, 6);
      expect_reductions(group, type, Reduction::kAverage, 2);
      expect_reductions(group, type, Reduction::kMin, 1);
      expect_reductions(group, type, Reduction::kMax, 3);
    }
  };
  EXPECT_EQ(sends_of(reduce), 0);
}

TEST(NativeOperations, AllGathersAreNcclsOwn) {
  const auto gather = [](Communicator& group) {
    const at::Tensor expected = multiples(1, at::kBFloat16);
    const at::Tensor whole = multiples(0, at::kBFloat16);
    all_gather(group, whole, expected[group.rank()]);
    EXPECT_TRUE(whole.equal(expected));
    all_gather(group, whole.zero_().unbind(), expected[group.rank()]);
    EXPECT_TRUE(whole.equal(expected));
  };
  EXPECT_EQ(sends_of(gather), 0);
}

TEST(NativeOperations, WhatNcclLacksIsExchanged) {
  const auto others = [](Communicator& group) {
    expect_reductions(group, at::kShort, Reduction::kSum, 6);
    const at::Tensor bits = at::empty({5}, at::kLong).fill_(1 << group.rank());
    all_reduce(group, bits, Reduction::kOr);
    EXPECT_TRUE(bits.eq(7).all().item<bool>());
    const at::Tensor whole = at::empty({6}, at::kLong);
    all_gather(group, whole.split_with_sizes({1, 2, 3}), at::arange(6).split_with_sizes({1, 2, 3})[group.rank()]);
    EXPECT_TRUE(whole.equal(at::arange(6)));
  };
  EXPECT_GT(sends_of(others), 0);
}

}  // namespace
}  // namespace lockstep::backend
