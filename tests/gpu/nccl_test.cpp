// Dense and sparse collectives over NCCL, on device memory, between processes.
#include <map>
#include <thread>

#include "base/text.h"
#include "collectives/native_collectives.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "collectives/startup/path_test.h"
#include "kernels/mirror.h"
#include "tests/gpu/harness.h"
#include "tests/gpu/processes.h"

namespace lockstep::harness {
namespace {

// Whole numbers, whose sum is exact in any order.
template <class T>
std::vector<T> pattern(std::size_t count, int factor) {
  std::vector<T> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<T>(i % 1021 + 1) * static_cast<T>(factor);
  return values;
}

template <class T>
void sums_are_right(Communicator& group, DType type) {
  for (const std::size_t count : {0, 1, 1023, 300'001}) {
    Mirror mirror{group.device()};
    T* data = mirror.upload(pattern<T>(count, group.rank() + 1));
    group.all_reduce(data, count, type);
    group.wait();
    expect(mirror.download(data, count) == pattern<T>(count, group.size() * (group.size() + 1) / 2),
           text("the sum of ", count, " elements of ", sizeof(T), " bytes is right"));
  }
}

void parts_are_scattered_and_gathered(Communicator& group) {
  constexpr std::size_t kPart = 40'001;
  const std::size_t count = kPart * group.size();
  Mirror mirror{group.device()};
  float* whole = mirror.upload(pattern<float>(count, group.rank() + 1));
  float* mine = whole + kPart * group.rank();
  group.native()->reduce_scatter(mine, whole, kPart,
                                 {NativeCollectives::Type::kFloat32, NativeCollectives::Operation::kMax});
  group.native()->all_gather(whole, mine, kPart * sizeof(float));
  group.wait();
  expect(mirror.download(whole, count) == pattern<float>(count, group.size()), "the greatest of each part arrives");
}

void transfers_arrive(Communicator& group) {
  const auto message = [](int from, int to) { return pattern<int>((from + 2 * to) % 3 * 40'001, 10 * from + to + 1); };
  Mirror mirror{group.device()};
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < group.size(); ++peer) {
    const std::vector<int> mine = message(group.rank(), peer);
    const std::size_t theirs = message(peer, group.rank()).size();
    sends.push_back({peer, std::as_bytes(std::span{mirror.upload(mine), mine.size()})});
    receives.push_back({peer, std::as_writable_bytes(std::span{mirror.zeros<int>(theirs), theirs})});
  }
  int* word = mirror.upload(std::vector{group.rank() + 1});
  group.exchange(sends, receives);
  group.broadcast(std::as_writable_bytes(std::span{word, 1}), group.size() - 1);
  group.wait();
  for (const auto& [from, bytes] : receives) {
    expect(mirror.download(reinterpret_cast<int*>(bytes.data()), bytes.size() / sizeof(int)) ==
               message(from, group.rank()),
           text("rank ", from, "'s message arrives"));
  }
  expect(mirror.download(word, 1)[0] == group.size(), "the broadcast arrives");
}

template <class T>
void rows_are_summed(Communicator& group, DType type, SparseScheme scheme) {
  constexpr std::size_t kWidth = 5;
  const TableShape table{3000, kWidth, type};
  SparseAllReduce reduce{group, {table}, {.latency_seconds = 1e-5, .bytes_per_second = 1e10}, scheme};
  const auto merger = group.device().rows().make_merger(table);
  for (const std::size_t lookups : {400, 0, 2500}) {
    Mirror mirror{group.device()};
    std::map<std::int64_t, std::array<T, kWidth>> expected;
    merger->clear();
    for (int rank = 0; rank < group.size(); ++rank) {
      Random random{derive_seed(lookups, rank)};
      std::vector<std::int64_t> ids(rank == 2 ? 0 : lookups);
      for (std::int64_t& id : ids) id = random.below(1 + random.below(table.rows));
      const std::vector<T> values = pattern<T>(ids.size() * kWidth, rank + 1);
      for (std::size_t i = 0; i < values.size(); ++i) expected[ids[i / kWidth]][i % kWidth] += values[i];
      if (rank == group.rank()) merger->add(mirror.upload(ids), mirror.upload(values), ids.size());
    }
    const Rows sum = reduce(std::array{merger->finish()})[0];
    group.wait();
    const std::size_t count = sum.capacity == 0 ? 0 : static_cast<std::size_t>(mirror.download(sum.count, 1)[0]);
    const auto ids = mirror.download(sum.ids, count);
    const auto rows = mirror.download(static_cast<const std::array<T, kWidth>*>(sum.values), count);
    decltype(expected) actual;
    for (std::size_t row = 0; row < count; ++row) actual[ids[row]] = rows[row];
    expect(count == expected.size() && actual == expected,
           text("scheme ", static_cast<int>(scheme), " sums ", lookups, " lookups a rank"));
  }
}

// The last rank skips an all-reduce. The others must get out of it, and then be able to form a new group.
void a_missing_rank_ends_in_an_error(Bootstrap& bootstrap, const Connect& connect) {
  AbortSignal abort;
  const auto group = connect({.timeout = Seconds{120}, .abort = &abort});
  const Buffer data = group->allocate(sizeof(float));
  group->all_reduce(data.data(), 1, DType::kFloat32);  // NCCL connects on first use.
  group->wait();
  const bool missing = group->rank() == group->size() - 1;
  std::string outcome;
  if (!missing) {
    const std::jthread coordinator{[&] {
      std::this_thread::sleep_for(Seconds{0.2});
      abort.raise("a rank is gone");
    }};
    try {
      group->all_reduce(data.data(), 1, DType::kFloat32);
      group->device().synchronize();  // Blocks until the communicator's watchdog thread aborts NCCL.
      group->wait();
    } catch (const GroupError& error) {
      outcome = error.what();
    }
  }
  bootstrap.all_gather("");
  abort.raise("a rank is gone");
  expect(missing || outcome == "a rank is gone", "the abort ends the all-reduce, rather than: " + outcome);
}

void run_rank(Bootstrap& bootstrap, const Connect& connect) {
  a_missing_rank_ends_in_an_error(bootstrap, connect);
  const auto group = connect({.timeout = Seconds{120}});
  expect(test_paths(*group, Seconds{600}).kind == Fault::kNone, "the start-up test passes");
  sums_are_right<float>(*group, DType::kFloat32);
  sums_are_right<double>(*group, DType::kFloat64);
  sums_are_right<std::int64_t>(*group, DType::kInt64);
  parts_are_scattered_and_gathered(*group);
  transfers_arrive(*group);
  using enum SparseScheme;
  for (const SparseScheme scheme : {kAuto, kAllGather, kHashedOwners, kDense}) {
    rows_are_summed<float>(*group, DType::kFloat32, scheme);
    rows_are_summed<std::int64_t>(*group, DType::kInt64, scheme);
  }
}

}  // namespace
}  // namespace lockstep::harness

int main(int argc, char** argv) {
  return lockstep::harness::run_processes(argc == 2 ? argv[1] : "", lockstep::harness::run_rank);
}
