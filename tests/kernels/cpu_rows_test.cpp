#include "kernels/cpu/kernels.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

namespace lockstep {
namespace {

using testing::ElementsAre;
using Ids = std::vector<std::int64_t>;

Ids ids_of(const Rows& rows) { return {rows.ids, rows.ids + *rows.count}; }

template <class T>
std::vector<T> values_of(const Rows& rows, TableShape table) {
  const auto* values = static_cast<const T*>(rows.values);
  return {values, values + *rows.count * table.width};
}

TEST(CpuRows, MergingAddsInTheOrderGivenAndKeepsFirstAppearances) {
  Random random{1};
  for (const std::int64_t rows : {std::int64_t{1}, std::int64_t{700}, std::int64_t{1} << 40}) {
    const TableShape table{rows, 1 + random.below(40)};
    const auto merger = make_cpu_row_kernels({})->make_merger(table);
    for (const std::int64_t lookups : {0, 300, 1500, 5}) {
      Ids order;
      std::map<std::int64_t, std::vector<float>> sums;
      merger->clear();
      for (int call = 0; call < 3; ++call) {
        Ids ids;
        std::vector<float> values;
        for (std::int64_t i = 0; i < lookups; ++i) {
          ids.push_back(random.below(3000) * 0x10000001 % rows);
          const auto [sum, is_new] = sums.try_emplace(ids.back(), table.width, 0.F);
          if (is_new) order.push_back(ids.back());
          for (float& element : sum->second) element += values.emplace_back(static_cast<float>(random.unit()));
        }
        merger->add(ids.data(), values.data(), ids.size());
      }
      std::vector<float> expected;
      for (const std::int64_t id : order) expected.insert(expected.end(), sums[id].begin(), sums[id].end());
      const Rows merged = merger->finish();
      EXPECT_EQ(ids_of(merged), order);
      EXPECT_EQ(values_of<float>(merged, table), expected);
    }
  }
}

TEST(CpuRows, ARowThatComesOnceKeepsItsBitsWhateverTheMemoryHeld) {
  const TableShape table{10, 19};
  const auto merger = make_cpu_row_kernels({})->make_merger(table);
  for (const float value : {NAN, -0.F, INFINITY, 1e-42F}) {
    const std::vector<float> row(table.width, value);
    merger->clear();
    merger->add(Ids{7}.data(), row.data(), 1);
    const std::vector<float> merged = values_of<float>(merger->finish(), table);
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span{merged}), std::as_bytes(std::span{row}))) << value;
  }
}

TEST(CpuRows, AVaryingLoadDoesNotReallocate) {
  for (std::size_t first = 1000; first < 6000; first += 250) {
    const auto merger = make_cpu_row_kernels({})->make_merger({1'000'000, 1});
    const auto merge = [&](std::size_t count) {
      Ids ids(count);
      std::iota(ids.begin(), ids.end(), 0);
      merger->clear();
      merger->add(ids.data(), std::vector<float>(count).data(), count);
      return merger->finish().values;
    };
    const void* before = merge(first);
    EXPECT_EQ(merge(first + first / 10), before) << first;
  }
}

TEST(CpuRows, OwnersGetTheirRowsAndEvenSharesOfConsecutiveIds) {
  constexpr int kOwners = 5;
  constexpr std::int64_t kCount = 10'000;
  Ids ids(kCount);
  std::iota(ids.begin(), ids.end(), 0);
  const Rows rows{ids.data(), ids.data(), &kCount, kCount};
  const auto kernels = make_cpu_row_kernels({});
  Ids counts(kOwners, -1);
  Ids grouped(kCount);
  Ids values(kCount);
  kernels->count_by_owner(counts.data(), rows, kOwners);
  kernels->group_by_owner(grouped.data(), values.data(), rows, {kCount, 1, DType::kInt64}, kOwners);

  Ids expected;
  for (int owner = 0; owner < kOwners; ++owner) {
    const auto owned = [&](std::int64_t id) { return owner_of(id, kOwners) == owner; };
    std::ranges::copy_if(ids, std::back_inserter(expected), owned);
    EXPECT_EQ(counts[owner], std::ranges::count_if(ids, owned));
    EXPECT_LT(std::abs(counts[owner] - kCount / kOwners), 160);  // Four standard deviations.
  }
  EXPECT_EQ(grouped, expected);
  EXPECT_EQ(values, expected);
}

TEST(CpuRows, TheDenseFormMarksARowOfZeros) {
  const TableShape table{3, 2};
  Ids ids{2, 0};
  std::vector<float> values{5, 6, 0, 0};
  std::int64_t count = 2;
  const Rows rows{ids.data(), values.data(), &count, 2};
  const auto kernels = make_cpu_row_kernels({});
  std::vector<float> dense(9, 7);
  kernels->to_dense(dense.data(), rows, table);
  EXPECT_THAT(dense, ElementsAre(0, 0, 0, 0, 5, 6, 1, 0, 1));
  kernels->from_dense(ids.data(), values.data(), &count, dense.data(), table);
  EXPECT_THAT(ids_of(rows), ElementsAre(0, 2));
  EXPECT_THAT(values_of<float>(rows, table), ElementsAre(0, 0, 5, 6));
}

}  // namespace
}  // namespace lockstep
