#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "base/random.h"
#include "kernels/cpu/sum.h"
#include "kernels/device.h"

namespace lockstep {
namespace {

constexpr std::array<std::size_t, 8> kLengths{0, 1, 7, 33, 64, 65, 1023, 5003};
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
std::vector<T> noise(std::size_t count, std::uint64_t seed) {
  Random random{seed};
  std::vector<T> values(count);
  for (T& value : values) value = std::is_integral_v<T> ? static_cast<T>(random.next()) : T(2 * random.unit() - 1);
  return values;
}

template <class T>
void expect_sums_in_order(DType type) {
  for (const std::size_t count : kLengths) {
    // The first and last elements are guards, and leave the arrays unaligned.
    auto a = noise<T>(count + 2, 1);
    auto b = noise<T>(count + 2, 2);
    auto c = noise<T>(count + 2, 3);
    auto in_a = a;
    auto in_c = c;
    for (std::size_t i = 1; i <= count; ++i) in_a[i] = in_c[i] = (a[i] + b[i]) + c[i];
    cpu_sum(std::array<void*, 2>{&a[1], &c[1]}, std::array<const void*, 3>{&a[1], &b[1], &c[1]}, count, type);
    EXPECT_EQ(a, in_a);
    EXPECT_EQ(c, in_c);
    for (std::size_t i = 1; i <= count; ++i) in_a[i] += b[i];
    make_cpu_device()->dense().add(&a[1], &b[1], count, type);
    EXPECT_EQ(a, in_a);
  }
}

class Dense : public testing::Test {
 protected:
  double squares(const std::vector<float>& values) {
    SquareSum sum;
    kernels.add_squares(&sum, values.data(), values.size());
    return sum.value();
  }

  std::unique_ptr<Device> device = make_cpu_device();
  DenseKernels& kernels = device->dense();
};

TEST_F(Dense, SumsInOrderIntoTargetsThatAreSources) {
  expect_sums_in_order<float>(DType::kFloat32);
  expect_sums_in_order<double>(DType::kFloat64);
  expect_sums_in_order<std::uint64_t>(DType::kInt64);
}

TEST_F(Dense, Bfloat16RoundsToEvenAndKeepsWhatIsNotFinite) {
  const std::vector<float> values{
      1 + 0x1p-8F,     1 + 0x3p-8F, 1 + 0x1p-8F + 0x1p-23F,           -0.0F,
      0x1.fffffep127F, -kInfinity,  std::bit_cast<float>(0x7f800001), std::bit_cast<float>(-1)};
  std::vector<Bfloat16> halves(values.size());
  kernels.to_bfloat16(halves.data(), values.data(), values.size());
  EXPECT_EQ(halves, (std::vector<Bfloat16>{0x3f80, 0x3f82, 0x3f81, 0x8000, 0x7f80, 0xff80, 0x7fc0, 0x7fc0}));
  std::vector<float> back(3);
  kernels.from_bfloat16(back.data(), halves.data(), back.size());
  EXPECT_EQ(back, (std::vector{1.0F, 1 + 0x1p-6F, 1 + 0x1p-7F}));
  kernels.add_bfloat16(back.data(), halves.data(), back.size());
  EXPECT_EQ(back, (std::vector{2.0F, 2 + 0x1p-5F, 2 + 0x1p-6F}));
}

TEST_F(Dense, FixedPointRoundsToEvenAndComesBack) {
  for (const std::size_t count : kLengths) {
    for (const int exponent : {-1, 22, 61}) {  // At 22, many values lie halfway.
      const auto values = noise<float>(count, 4);
      std::vector<std::int64_t> sums(count, 5);
      std::uint32_t faults = 0;
      kernels.add_fixed_point(sums.data(), values.data(), count, {exponent, 62}, &faults);
      std::vector<float> back(count);
      kernels.from_fixed_point(back.data(), sums.data(), count, exponent);
      EXPECT_EQ(faults, 0);
      for (std::size_t i = 0; i < count; ++i) {
        ASSERT_EQ(sums[i], 5 + std::llrint(std::ldexp(double{values[i]}, exponent)));
        ASSERT_FLOAT_EQ(back[i], static_cast<float>(std::ldexp(static_cast<double>(sums[i]), -exponent)));
      }
    }
  }
}

TEST_F(Dense, FixedPointTellsEachFaultAndCountsItsElementAsZero) {
  const std::vector<std::pair<float, std::uint32_t>> cases{{64.0F, kFixedPointOverflow},
                                                           {-63.99F, kFixedPointOverflow},
                                                           {3e38F, kFixedPointOverflow},
                                                           {kNan, kFixedPointNotFinite},
                                                           {-kInfinity, kFixedPointNotFinite}};
  for (const auto& [bad, fault] : cases) {
    for (const std::size_t at : {3, 18}) {  // In a vector, and in the tail.
      std::vector<float> values(19, 63.9375F);
      std::vector<std::int64_t> expected(19, 1023);
      values[at] = bad;
      expected[at] = 0;
      std::vector<std::int64_t> sums(19);
      std::uint32_t faults = 8;
      kernels.add_fixed_point(sums.data(), values.data(), 19, {.exponent = 4, .magnitude_bits = 10}, &faults);
      EXPECT_EQ(faults, 8 | fault) << bad;
      EXPECT_EQ(sums, expected) << bad;
    }
  }
}

TEST_F(Dense, SquaresMatchADoubleSum) {
  for (const std::size_t count : kLengths) {
    const auto values = noise<float>(count, 5);
    double expected = 0;
    for (const double value : values) expected += value * value;
    EXPECT_NEAR(squares(values), expected, 1e-6 * expected);
  }
  for (const float bad : {kNan, -kInfinity, 1e20F}) {
    for (const std::size_t at : {0, 1100}) {
      std::vector<float> values(1101, 1);
      values[at] = bad;
      EXPECT_FALSE(std::isfinite(squares(values))) << bad;
    }
  }
}

TEST_F(Dense, RowSquaresDoNotDependOnTheOrderOfRows) {
  constexpr std::int64_t kRows = 50;
  for (const std::int64_t width : {3, 64, 1500}) {
    auto values = noise<float>(kRows * width, 6);
    const Rows rows{.values = values.data(), .count = &kRows, .capacity = kRows + 9};
    SquareSum before;
    SquareSum after;
    kernels.add_row_squares(&before, rows, width);
    std::rotate(values.begin(), values.begin() + 17 * width, values.end());
    kernels.add_row_squares(&after, rows, width);
    EXPECT_EQ(before.bins, after.bins);
    EXPECT_NEAR(before.value(), squares(values), 1e-6 * before.value());
  }
}

TEST_F(Dense, ChecksumSeesEachBitItsPlaceAndTheLength) {
  std::set<std::uint64_t> seen;
  const auto is_new = [&](const std::vector<std::uint8_t>& bytes) {
    std::uint64_t sum = 0;
    kernels.add_checksum(&sum, bytes.data(), bytes.size());
    return seen.insert(sum).second;
  };
  for (std::size_t length = 0; length <= 83; ++length) EXPECT_TRUE(is_new(std::vector<std::uint8_t>(length)));
  for (std::size_t bit = 0; bit < 83 * 8; ++bit) {
    std::vector<std::uint8_t> bytes(83);
    bytes[bit / 8] = 1 << bit % 8;
    EXPECT_TRUE(is_new(bytes));
    EXPECT_FALSE(is_new(bytes));
  }
}

TEST_F(Dense, MemoryIsAlignedAndItsLackIsThrown) {
  for (const std::size_t bytes : {0, 1, 5 << 20}) {
    const Buffer buffer = device->allocate(bytes);
    EXPECT_EQ(buffer.size(), bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64, 0);
  }
  EXPECT_THROW((void)device->allocate(std::size_t{1} << 60), std::bad_alloc);
}

}  // namespace
}  // namespace lockstep
