#include "collectives/sparse/sparse_all_reduce.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "collectives/connect.h"
#include "collectives/sparse/coo_all_reduce.h"
#include "collectives/sparse/cost_model.h"
#include "tests/collectives/sparse/gradients.h"
#include "tests/collectives/sparse/queued_stand_in.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

using enum SparseScheme;
using Ids = std::vector<std::int64_t>;

constexpr Link kNvLink{.latency_seconds = 10e-6, .bytes_per_second = 200e9};
constexpr std::array kEveryScheme{kAuto, kAllGather, kHashedOwners, kDense};

struct Outcome {
  std::vector<SparseTraffic> traffic;  // By rank.
  std::vector<std::uint64_t> bytes;    // By rank, as the communicator counted them.
  std::int64_t union_rows = 0;
};

// Reduces one table `steps` times, checks each sum, and reports on the last.
Outcome reduce_table(int ranks, TableShape table, SparseScheme scheme, const std::function<Ids(int rank)>& ids_of,
                     Link link = kEthernet, int steps = 1) {
  std::vector<std::vector<Lookups>> lookups;
  RowSums expected;
  for (int rank = 0; rank < ranks; ++rank) {
    lookups.push_back({Lookups{ids_of(rank), table, derive_seed(1, rank)}});
    lookups.back()[0].add_to(expected);
  }
  Outcome outcome{std::vector<SparseTraffic>(lookups.size()), std::vector<std::uint64_t>(lookups.size()),
                  std::ssize(expected)};
  run_ranks(ranks, [&](Communicator& group) {
    const auto rank = static_cast<std::size_t>(group.rank());
    Reduction reduction{group, {table}, {scheme}, link};
    for (int step = 0; step < steps; ++step) {
      const std::uint64_t before = group.bytes_sent();
      EXPECT_TRUE(sums_of(reduction.step(lookups[rank])[0], table) == expected) << name_of(scheme);
      outcome.bytes[rank] = group.bytes_sent() - before;
    }
    outcome.traffic[rank] = reduction.traffic();
  });
  return outcome;
}

// All ranks look up the same `shared` rows, and `own` more each.
std::function<Ids(int)> overlapping(int shared, int own) {
  return [=](int rank) {
    Ids ids;
    for (int i = 0; i < shared + own; ++i) ids.push_back(i < shared ? i : i + rank * own);
    return ids;
  };
}

void check_random_job(Communicator& group, const SparseOptions& options, std::uint64_t seed) {
  Random shared{seed};
  std::vector<TableShape> tables(static_cast<std::size_t>(shared.below(4)));
  for (TableShape& table : tables) {
    table.rows = std::array{0, 1, 7, 60, 2000}[static_cast<std::size_t>(shared.below(5))];
    table.width = std::array{1, 1, 3, 19}[static_cast<std::size_t>(shared.below(4))];
    table.type = shared.below(2) == 0 ? DType::kFloat32 : DType::kInt64;
  }
  Reduction reduction{group, tables, options, Link{0, 1e9}};
  for (int step = 0; step < 4; ++step) {
    std::vector<Lookups> mine;
    std::vector<RowSums> expected(tables.size());
    for (std::size_t table = 0; table < tables.size(); ++table) {
      const std::int64_t range = std::min<std::int64_t>(tables[table].rows, shared.below(2) == 0 ? 40 : 2000);
      const bool untouched = range == 0 || shared.below(5) == 0;
      for (int rank = 0; rank < group.size(); ++rank) {
        const std::int64_t count = untouched || shared.below(4) == 0 ? 0 : shared.below(100);
        const Lookups lookups{uniform_ids(count, range, shared.next()), tables[table], shared.next()};
        lookups.add_to(expected[table]);
        if (rank == group.rank()) mine.push_back(lookups);
      }
    }
    const std::span<const Rows> reduced = reduction.step(mine);
    ASSERT_EQ(reduced.size(), tables.size());
    for (std::size_t table = 0; table < tables.size(); ++table) {
      SCOPED_TRACE(text(name_of(options.scheme), ", seed ", seed, ", step ", step, ", table ", table));
      EXPECT_EQ(sums_of(reduced[table], tables[table]), expected[table]);
      EXPECT_GE(reduced[table].capacity, expected[table].size());
      EXPECT_LE(reduced[table].capacity, tables[table].rows);
      EXPECT_EQ(reduction.traffic(table).rows_of_all_ranks == 0, expected[table].empty());
    }
  }
}

TEST(SparseAllReduce, MatchesAPlainSumOnRandomJobs) {
  for (int ranks = 1; ranks <= 8; ++ranks) {
    run_ranks(ranks, [&](Communicator& group) {
      for (const SparseScheme scheme : kEveryScheme) {
        for (int job = 0; job < 4; ++job) {
          check_random_job(group, {scheme}, derive_seed(2, ranks, scheme, job));
          check_random_job(group, {scheme, true}, derive_seed(4, ranks, scheme, job));  // The sums fit in 8 bits.
          QueuedStandIn queued{group};
          check_random_job(queued, {scheme}, derive_seed(3, ranks, scheme, job));
        }
      }
    });
  }
}

void run_in_shared_memory(int ranks, const std::function<void(Communicator&)>& body) {
  run_bootstrapped(ranks, [&](Bootstrap& bootstrap) {
    SilentLog log;
    body(*connect_shared_memory(bootstrap, {}, log));
  });
}

TEST(SparseAllReduce, MatchesAPlainSumInSharedMemory) {
  for (const int ranks : {2, 3, 5}) {
    run_in_shared_memory(ranks, [&](Communicator& group) {
      for (int job = 0; job < 30; ++job) check_random_job(group, {}, derive_seed(5, ranks, job));
    });
  }
}

TEST(SparseAllReduce, MatchesAPlainSumOnceSharedMemoryIsRefused) {
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  run_in_shared_memory(3, [&](Communicator& group) {
    HostValues{group}.barrier();
    const rlimit small{2000, before.rlim_max};  // Some rooms fit, and larger ones do not.
    ::setrlimit(RLIMIT_FSIZE, &small);
    for (int job = 0; job < 30; ++job) check_random_job(group, {}, derive_seed(8, job));
  });
  ::setrlimit(RLIMIT_FSIZE, &before);
}

TEST(SparseAllReduce, MatchesAPlainSumOnHostsOfSeveralRanks) {
  for (const std::vector<int>& hosts : {std::vector{0, 0, 1, 1}, {4, 2, 9, 2, 9, 4}, {0, 0, 0, 1, 1}}) {
    run_ranks(static_cast<int>(hosts.size()), [&](Communicator& group) {
      for (int job = 0; job < 20; ++job) {
        check_random_job(group, {kAuto, job % 2 == 0, hosts}, derive_seed(6, job));
        QueuedStandIn queued{group};
        check_random_job(queued, {kAuto, false, hosts}, derive_seed(7, job));
      }
    });
  }
}

TEST(SparseAllReduce, RowsRoundedToBfloat16AreTheSameOnAllRanks) {
  run_ranks(3, [](Communicator& group) {
    for (const SparseScheme scheme : {kAllGather, kHashedOwners}) {
      const std::int64_t id = 5;
      const std::int64_t count = 1;
      const float value = 1 + 0x1p-12F;
      SparseAllReduce reduce{group, {{10, 1}}, kEthernet, SparseOptions{scheme, true}};
      EXPECT_EQ(*static_cast<const float*>(reduce(std::array{Rows{&id, &value, &count, 1}})[0].values), 3);
    }
  });
}

// Each rank brings row 5 of a table of one column, with its own value. Returns the sum.
template <class T>
T reduce_one_row(Communicator& group, SparseScheme scheme, const std::array<T, 3>& by_rank) {
  const TableShape table{1000, 1, std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt64};
  const std::int64_t id = 5;
  const std::int64_t count = 1;
  SparseAllReduce reduce{group, {table}, kEthernet, scheme};
  const Rows sum = reduce(std::array{Rows{&id, &by_rank.at(static_cast<std::size_t>(group.rank())), &count, 1}})[0];
  group.wait();
  EXPECT_EQ(Ids(sum.ids, sum.ids + *sum.count), Ids{5});
  return *static_cast<const T*>(sum.values);
}

TEST(SparseAllReduce, KeepsARowThatSumsToZeroAndWrapsFixedPoint) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  run_ranks(3, [&](Communicator& group) {
    for (const SparseScheme scheme : kEveryScheme) {
      EXPECT_EQ(reduce_one_row(group, scheme, std::array{1.F, 2.F, -3.F}), 0);
      EXPECT_EQ(reduce_one_row(group, scheme, std::array{kMost, kMost, -kMost}), kMost);
    }
  });
}

TEST(SparseAllReduce, AddsFloatsInRankOrder) {
  run_in_shared_memory(
      3, [](Communicator& group) { EXPECT_EQ(reduce_one_row(group, kAuto, std::array{1e9F, -1e9F, 1.F}), 1); });
  run_ranks(3, [](Communicator& group) {
    for (const SparseScheme scheme : {kAllGather, kHashedOwners}) {
      EXPECT_EQ(reduce_one_row(group, scheme, std::array{1e9F, -1e9F, 1.F}), 1);  // Rank 2's 1 survives only last.
    }
  });
}

TEST(SparseAllReduce, OneRankGetsItsOwnArraysBack) {
  run_ranks(1, [](Communicator& group) {
    const std::array<std::int64_t, 2> ids{4, 2};
    const std::array values{1.F, 2.F};
    const std::int64_t count = 2;
    SparseAllReduce reduce{group, {{5, 1}}, Link{}, kDense};
    const Rows sum = reduce(std::array{Rows{ids.data(), values.data(), &count, 2}})[0];
    EXPECT_EQ(sum.ids, ids.data());
    EXPECT_EQ(sum.values, values.data());
    EXPECT_EQ(*sum.count, 2);
  });
}

TEST(SparseAllReduce, RefusesRowsThatCannotBeTheTables) {
  run_ranks(1, [](Communicator& group) {
    const std::array<std::int64_t, 3> ids{0, 1, 1};
    const std::array values{1.F, 2.F, 3.F};
    const std::int64_t count = 3;
    SparseAllReduce reduce{group, {{2, 1}}, Link{}};
    EXPECT_THAT([&] { reduce(std::array{Rows{ids.data(), values.data(), &count, 3}}); },
                testing::ThrowsMessage<std::invalid_argument>(testing::HasSubstr("rank 0 brings 3 rows of table 0")));
    EXPECT_THROW(reduce({}), std::invalid_argument);
    EXPECT_THROW((SparseAllReduce{group, {{2, 0}}, Link{}}), std::invalid_argument);
  });
}

// Rank 0's transfers end as aborted ones do, with stale data: in the nth exchange, the last word that it receives or
// the first, and every value of a sum.
class StaleStandIn final : public Communicator {
 public:
  struct Fault {
    int exchange = -1;
    bool last = false;
    std::int64_t word = 0;
  };

  StaleStandIn(Communicator& real, Fault fault) : real_(real), fault_(fault) {}

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  Device& device() override { return real_.device(); }
  [[nodiscard]] std::string transport() const override { return "stale"; }
  [[nodiscard]] std::string algorithm(std::size_t) const override { return "stale"; }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return 0; }
  void broadcast(std::span<std::byte>, int) override {}
  void wait() override {}

  void all_reduce(void* data, std::size_t count, DType) override { std::fill_n(static_cast<float*>(data), count, 1.F); }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    real_.exchange(sends, receives);
    if (exchanges_++ != fault_.exchange || rank() != 0) return;
    std::memcpy((fault_.last ? receives.back() : receives.front()).bytes.data(), &fault_.word, sizeof fault_.word);
  }

 private:
  Communicator& real_;
  Fault fault_;
  int exchanges_ = 0;
};

void reduce_stale(SparseScheme scheme, StaleStandIn::Fault fault, const std::function<void(const Rows&)>& inspect) {
  run_ranks(2, [&](Communicator& group) {
    StaleStandIn stale{group, fault};
    QueuedStandIn gpu{stale};
    const TableShape table{1000, 2};
    Reduction reduction{gpu, {table}, {scheme}, kEthernet};
    inspect(reduction.step({Lookups{overlapping(5, 5)(group.rank()), table, 1}})[0]);
  });
}

TEST(SparseAllReduce, AStaleCountThrowsGroupErrorBeforeItSizesABuffer) {
  // A peer's rows, those of them that this rank owns, and those that the peer owns after merging.
  for (const StaleStandIn::Fault fault : {StaleStandIn::Fault{0, true, 1001},
                                          {0, true, -1},
                                          {0, false, 11},
                                          {0, false, -1},
                                          {2, false, 20},
                                          {2, false, -1}}) {
    EXPECT_THAT([&] { reduce_stale(kHashedOwners, fault, [](const Rows&) {}); },
                testing::ThrowsMessage<GroupError>(testing::HasSubstr(text("was told of ", fault.word, " rows"))));
  }
}

TEST(SparseAllReduce, AStaleDenseSumStaysWithinItsResult) {
  reduce_stale(kDense, {}, [](const Rows& sums) {
    EXPECT_EQ(*sums.count, 1000);
    EXPECT_EQ(sums.capacity, 1000);
  });
}

TEST(SparseAllReduce, SpreadsBytesEvenlyWhateverTheTablesSize) {
  const auto ids = [](int rank) { return uniform_ids(512, 1'000'000, derive_seed(4, rank)); };
  for (const SparseScheme scheme : {kAuto, kHashedOwners}) {
    const Outcome outcome = reduce_table(4, {1'000'000, 32}, scheme, ids);
    EXPECT_LE(std::ranges::max(outcome.bytes), std::ranges::min(outcome.bytes) * 6 / 5);
    EXPECT_EQ(reduce_table(4, {10'000'000, 32}, scheme, ids).bytes, outcome.bytes);
  }
}

TEST(SparseAllReduce, RepeatedLookupsLeaveAsOneRow) {
  const Outcome outcome =
      reduce_table(2, {1'000'000, 4}, kAuto, [](int rank) { return uniform_ids(100'000, 10, derive_seed(5, rank)); });
  for (const SparseTraffic& traffic : outcome.traffic) {
    EXPECT_EQ(traffic.local_rows, 10);
    EXPECT_EQ(traffic.bytes_sent, 10 * (4 * sizeof(float) + sizeof(std::int64_t)));
  }
  EXPECT_THAT(outcome.bytes, testing::Each(outcome.traffic[0].bytes_sent + sizeof(std::int64_t)));
}

Ids share_of_table(std::int64_t rows, double share, int rank) {
  Random random{derive_seed(6, rank)};
  Ids ids;
  for (std::int64_t id = 0; id < rows; ++id) {
    if (random.unit() < share) ids.push_back(id);
  }
  return ids;
}

TEST(SparseAllReduce, AMostlyTouchedTableGoesDenseInBuffersThatIgnoreTheRanks) {
  const TableShape table{5000, 64};
  for (const double share : {1.0, 0.9}) {
    for (const int ranks : {2, 4, 8}) {
      run_ranks(ranks, [&](Communicator& group) {
        const std::vector mine{Lookups{share_of_table(table.rows, share, group.rank()), table, 7}};
        QueuedStandIn queued{group};
        Reduction reduction{queued, {table}, {kAuto}, kNvLink};
        reduction.step(mine);
        EXPECT_EQ(reduction.traffic().scheme, kDense);
        EXPECT_LT(queued.take_tally().bytes_allocated, 5000 * table.row_bytes() * 5 / 2);
      });
    }
  }
  for (const SparseScheme scheme : kEveryScheme) {
    reduce_table(4, {5000, 4}, scheme, [](int rank) { return share_of_table(5000, 0.9, rank); });
  }
}

TEST(SparseAllReduce, LearnsFromTheLastStepThatRanksOverlap) {
  const auto scheme_at = [](int step, int shared, int own) {
    return reduce_table(8, {1'000'000, 16}, kAuto, overlapping(shared, own), kEthernet, step).traffic[0].scheme;
  };
  EXPECT_EQ(scheme_at(1, 450, 50), kAllGather);
  EXPECT_EQ(scheme_at(2, 450, 50), kHashedOwners);
  EXPECT_EQ(scheme_at(3, 450, 50), kHashedOwners);
  EXPECT_EQ(scheme_at(2, 0, 500), kAllGather);
}

TEST(SparseAllReduce, TablesShareRoundsAndASteadyStepAllocatesNoDeviceMemory) {
  run_ranks(4, [](Communicator& group) {
    const std::vector<TableShape> tables{{100'000, 8}, {100'000, 3}, {100'000, 8}, {100'000, 3}, {20, 3}, {30, 5}};
    QueuedStandIn queued{group};
    Reduction reduction{queued, tables, {kAuto}, Link{0, 1e9}};
    for (int step = 0; step < 5; ++step) {
      std::vector<Lookups> mine;
      for (const TableShape& table : tables) {
        const int rows = table.rows < 100 ? static_cast<int>(table.rows) : 200 + step;
        const bool apart = mine.size() < 2;
        mine.emplace_back(overlapping(apart ? 0 : rows, apart ? rows : 0)(group.rank()), table, 8);
      }
      reduction.step(mine);
      const QueuedStandIn::Tally tally = queued.take_tally();
      EXPECT_EQ(tally.waits, step == 0 ? 2 : 3);  // The last is the caller's.
      EXPECT_EQ(tally.exchanges, step == 0 ? 2 : 4);
      EXPECT_EQ(tally.all_reduces, 1);
      EXPECT_EQ(tally.allocations == 0, step >= 2);
    }
    EXPECT_EQ(reduction.traffic(1).scheme, kAllGather);
    EXPECT_EQ(reduction.traffic(3).scheme, kHashedOwners);
    EXPECT_EQ(reduction.traffic(5).scheme, kDense);
  });
}

TEST(CooAllReduce, SortsAFewRowsOfALargeTableAndSumsAFullTableDensely) {
  run_ranks(2, [](Communicator& communicator) {
    HostValues host_values{communicator};
    CooAllReduce all_reduce{communicator, host_values};
    const Ids ids{2, communicator.rank(), 2};
    const std::vector<float> values{1, 10, 100};
    Ids sum_ids;
    std::vector<float> sums;
    const auto allocate = [&](std::int64_t rows) {
      sum_ids.resize(rows);
      sums.resize(rows);
      return RowSpan{sum_ids.data(), reinterpret_cast<std::byte*>(sums.data())};
    };
    EXPECT_FALSE(all_reduce({1000, 1}, ids, values.data(), allocate).has_value());
    EXPECT_EQ(sum_ids, (Ids{0, 1, 2}));
    EXPECT_THAT(sums, testing::ElementsAre(10.F, 10.F, 202.F));

    const std::optional<Rows> dense = all_reduce({3, 1}, ids, values.data(), allocate);
    ASSERT_TRUE(dense.has_value());
    const auto* dense_sums = static_cast<const float*>(dense->values);
    EXPECT_EQ(std::vector<float>(dense_sums, dense_sums + dense->capacity), sums);
  });
}

TEST(CostModel, PredictsTheBytesThatAreCounted) {
  const TableShape table{8192, 2};
  for (const int ranks : {2, 3, 8, 32}) {
    for (const SparseScheme scheme : kConcreteSparseSchemes) {
      const Outcome outcome = reduce_table(ranks, table, scheme, overlapping(200, 100));
      const double predicted = sparse_cost(scheme, {table, ranks, 300, static_cast<double>(outcome.union_rows)}).bytes;
      double mean = 0;
      for (std::size_t rank = 0; rank < outcome.bytes.size(); ++rank) {
        const std::uint64_t sent = outcome.traffic[rank].bytes_sent;
        const std::size_t counts =
            (scheme == kHashedOwners ? 3 : 1) * sizeof(std::int64_t) * (outcome.bytes.size() - 1);
        EXPECT_EQ(outcome.bytes[rank], sent + counts);
        mean += static_cast<double>(sent) / ranks;
      }
      EXPECT_NEAR(mean / predicted, 1, scheme == kHashedOwners ? 0.03 : 1e-9) << name_of(scheme) << " on " << ranks;
    }
  }
}

}  // namespace
}  // namespace lockstep
