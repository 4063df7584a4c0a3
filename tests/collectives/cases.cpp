#include "tests/collectives/cases.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/random.h"
#include "base/text.h"
#include "collectives/bfloat16_all_reduce.h"
#include "collectives/host_values.h"
#include "collectives/link.h"

namespace lockstep {
namespace {

// Whole numbers, whose sum is exact in any order.
constexpr std::int64_t pattern(std::size_t index) { return static_cast<std::int64_t>(index % 1021) - 300; }

template <class T>
void expect_sum(Communicator& communicator, T* data, std::size_t count, DType type) {
  const int rank = communicator.rank();
  const int size = communicator.size();
  constexpr T kGuard = 77;
  for (std::size_t index = 0; index < count; ++index) data[index] = static_cast<T>(pattern(index) * (rank + 1) + rank);
  data[-1] = data[count] = kGuard;
  communicator.all_reduce(data, count, type);
  communicator.wait();
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const std::int64_t sum = (pattern(index) * (size + 1) + size - 1) * size / 2;
    wrong += data[index] != static_cast<T>(sum);
  }
  EXPECT_EQ(wrong, 0) << "of " << count << " elements of " << sizeof(T) << " bytes";
  EXPECT_TRUE(data[-1] == kGuard && data[count] == kGuard) << count;
}

void sums_are_right(Communicator& communicator) {
  constexpr std::size_t kLongest = 1'100'003;  // Several laps of a small ring, and many rounds of staging.
  const std::size_t bytes = (kLongest + 2) * sizeof(double);
  const Buffer shared = communicator.allocate(bytes);
  EXPECT_EQ(std::count(shared.as<char>(), shared.as<char>() + bytes, 0), bytes);
  const Buffer own = communicator.device().allocate(bytes);
  for (const Buffer* buffer : {&shared, &own}) {
    for (const std::size_t count : {0, 1, 2, 33, 1023, 4096, 8193, 70'001}) {
      expect_sum(communicator, buffer->as<float>() + 1, count, DType::kFloat32);
      expect_sum(communicator, buffer->as<double>() + 1, count, DType::kFloat64);
      expect_sum(communicator, buffer->as<std::int64_t>() + 1, count, DType::kInt64);
    }
    expect_sum(communicator, buffer->as<double>() + 1, kLongest, DType::kFloat64);
  }
  expect_sum(communicator, (communicator.rank() == 1 ? own : shared).as<float>() + 1, 70'001, DType::kFloat32);
  expect_sum(communicator, shared.as<float>() + 1 + communicator.rank(), 70'001, DType::kFloat32);
}

std::vector<float> noise(int rank, std::size_t count) {
  Random random{derive_seed(5, rank)};
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.unit() - 0.5);
  return values;
}

void expect_same_bits_everywhere(Communicator& communicator, const std::vector<float>& values) {
  std::vector<float> rank_zeros = values;
  communicator.broadcast(std::as_writable_bytes(std::span{rank_zeros}), 0);
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span{values}), std::as_bytes(std::span{rank_zeros})));
}

void rounding_is_alike_on_all_ranks(Communicator& communicator) {
  for (const std::size_t count : {100, 50'000}) {
    std::vector<float> values = noise(communicator.rank(), count);
    values[3] = std::bit_cast<float>(0x7fc00001 + communicator.rank());  // NaNs that differ.
    communicator.all_reduce(values.data(), count, DType::kFloat32);
    expect_same_bits_everywhere(communicator, values);
  }
}

std::vector<std::byte> message(int label, std::size_t bytes) {
  std::vector<std::byte> result(bytes);
  std::byte* const data = result.data();
  for (std::size_t index = 0; index < bytes; ++index) data[index] = static_cast<std::byte>(index % 251 + label);
  return result;
}

void broadcasts_arrive(Communicator& communicator) {
  for (int root = 0; root < communicator.size(); ++root) {
    for (const std::size_t bytes : {0, 1, 4097, root == communicator.size() / 2 ? 5'000'001 : 2}) {
      const std::vector<std::byte> expected = message(root, bytes);
      std::vector<std::byte> data = communicator.rank() == root ? expected : std::vector<std::byte>(bytes);
      communicator.broadcast(data, root);
      EXPECT_TRUE(data == expected) << bytes << " bytes from " << root;
    }
  }
}

// Sends each peer a part of its own of uneven size, a part that goes to everyone, and one from an allocate()d buffer.
void exchanges_arrive_in_order(Communicator& communicator) {
  const int rank = communicator.rank();
  const auto part = [](int from, int to) {
    return message(from * 8 + to, std::array{0, 1, 1000, 300'001}[(from * 3 + to) % 4]);
  };
  const auto common = [](int from) { return message(100 + from, from == 1 ? 2'500'000 : 999); };
  const auto in_place = [](int from) { return message(200 + from, 40'000); };
  const std::vector<std::byte> my_common = common(rank);
  const Buffer shared = communicator.allocate(40'001);
  std::ranges::copy(in_place(rank), shared.data() + 1);

  std::vector<std::vector<std::byte>> parts;
  std::vector<std::vector<std::byte>> expected;
  std::vector<std::vector<std::byte>> arrived;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < communicator.size(); ++peer) {
    sends.push_back({peer, parts.emplace_back(part(rank, peer))});
    sends.push_back({peer, my_common});
    sends.push_back({peer, {shared.data() + 1, 40'000}});
    for (const std::vector<std::byte>& bytes : {part(peer, rank), common(peer), in_place(peer)}) {
      receives.push_back({peer, arrived.emplace_back(expected.emplace_back(bytes).size())});
    }
  }
  communicator.exchange(sends, receives);
  std::memset(shared.data(), 0, shared.size());  // No peer may still be reading it.
  EXPECT_TRUE(arrived == expected);
  communicator.exchange({}, {});
}

void bad_arguments_are_refused(Communicator& communicator) {
  const std::byte byte{};
  const Send outside{communicator.size(), {&byte, 1}};
  const Send unmatched{communicator.rank(), {&byte, 1}};
  EXPECT_THROW(communicator.exchange({&outside, 1}, {}), std::invalid_argument);
  EXPECT_THROW(communicator.exchange({&unmatched, 1}, {}), std::invalid_argument);
  EXPECT_THROW(communicator.broadcast({}, -1), std::invalid_argument);
}

void host_values_agree(Communicator& communicator) {
  const int size = communicator.size();
  HostValues values{communicator};
  for (std::int64_t step = 0; step < 20; ++step) {  // Back to back, so that a fast rank runs ahead.
    std::array<std::int64_t, 2> vote{step, std::numeric_limits<std::int64_t>::max()};
    values.sum(vote);
    const std::uint64_t wrapped = std::uint64_t{std::numeric_limits<std::int64_t>::max()} * size;
    EXPECT_EQ(vote, (std::array{step * size, static_cast<std::int64_t>(wrapped)}));
  }
  const auto word = [](int rank) { return std::string(rank * 5, rank % 2 == 0 ? '\xff' : '\0'); };
  const std::vector<std::string> all = values.all_gather(word(communicator.rank()));
  for (int rank = 0; rank < size; ++rank) EXPECT_EQ(all.at(rank), word(rank));
  EXPECT_EQ(values.broadcast(word(communicator.rank()), size - 1), word(size - 1));
}

void bfloat16_sums_round_twice(Communicator& communicator) {
  const int size = communicator.size();
  Bfloat16AllReduce all_reduce{communicator};
  for (const std::size_t count : {0, 5, size == 2 ? 600'001 : 20'001}) {
    std::vector<double> sums(count);
    std::vector<double> magnitudes(count);
    for (int rank = 0; rank < size; ++rank) {
      const std::vector<float> theirs = noise(rank, count);
      for (std::size_t index = 0; index < count; ++index) {
        sums[index] += theirs[index];
        magnitudes[index] += std::abs(theirs[index]);
      }
    }
    std::vector<float> values = noise(communicator.rank(), count);
    all_reduce(values.data(), count);
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < count; ++index) {
      wrong += !(std::abs(values[index] - sums[index]) <= 0x1p-8 * (magnitudes[index] + std::abs(sums[index])));
    }
    EXPECT_EQ(wrong, 0) << count;
    expect_same_bits_everywhere(communicator, values);
  }
}

void link_is_agreed(Communicator& communicator) {
  const Link link = measure_link(communicator);
  EXPECT_GT(link.bytes_per_second, 0);
  expect_same_bits_everywhere(communicator,
                              {static_cast<float>(link.latency_seconds), static_cast<float>(link.bytes_per_second)});
}

}  // namespace

void expect_correct_collectives(Communicator& communicator) {
  SCOPED_TRACE(text("rank ", communicator.rank(), " of ", communicator.size(), " over ", communicator.transport()));
  sums_are_right(communicator);
  rounding_is_alike_on_all_ranks(communicator);
  broadcasts_arrive(communicator);
  exchanges_arrive_in_order(communicator);
  bad_arguments_are_refused(communicator);
  host_values_agree(communicator);
  bfloat16_sums_round_twice(communicator);
  link_is_agreed(communicator);
}

}  // namespace lockstep
