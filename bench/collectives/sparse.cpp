#include "bench/collectives/sparse.h"

#include <array>
#include <unordered_map>

#include "base/host.h"
#include "base/text.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "worker/plan/owners.h"

namespace lockstep {
namespace {

// The lookups' gradients cycle through a few rows of small whole numbers, whose sums are exact in any order.
constexpr std::size_t kPatterns = 5;
constexpr std::size_t kRowsAtOnce = 128 * kPatterns;

std::size_t pattern_of(std::size_t lookup, int rank) { return (lookup + static_cast<std::size_t>(rank)) % kPatterns; }
float element(std::size_t pattern, std::size_t column) {
  return static_cast<float>((pattern + column) % kPatterns) - 2;
}

class LookupGradient {
 public:
  LookupGradient(Communicator& communicator, const SkewedLookups& lookups)
      : communicator_(communicator),
        device_(communicator.device()),
        lookups_(lookups),
        count_(static_cast<std::size_t>(lookups.ids_per_rank)),
        width_(static_cast<std::size_t>(lookups.table.width)),
        ids_(device_.allocate(count_ * sizeof(std::int64_t))),
        values_(device_.allocate(count_ * lookups.table.row_bytes())),
        patterns_(kRowsAtOnce * width_) {
    for (std::size_t at = 0; at < patterns_.size(); ++at) {
      patterns_[at] = element(pattern_of(at / width_, communicator.rank()), at % width_);
    }
    const std::vector<std::int64_t> ids = lookups.ids_of(communicator.rank());
    device_.copy(ids_.data(), ids.data(), ids_.size());
    communicator.wait();
  }

  // Rewrites the values before every call, as a backward pass would.
  void write() {
    for (std::size_t first = 0; first < count_; first += kRowsAtOnce) {
      device_.copy(values_.as<float>() + first * width_, patterns_.data(),
                   std::min(kRowsAtOnce, count_ - first) * width_ * sizeof(float));
    }
  }

  Rows merge(RowMerger& merger, std::span<std::byte> room) const {
    merger.clear_into(room);
    merger.add(ids_.as<std::int64_t>(), values_.data(), count_);
    return merger.finish();
  }

  std::int64_t count_of(const Rows& rows) { return read(rows.count, 1).front(); }

  bool sums_to(const Rows& sums) {
    std::unordered_map<std::int64_t, Uses> expected = uses_by_id();
    if (count_of(sums) != std::ssize(expected)) return false;
    const std::vector<std::int64_t> ids = read(sums.ids, expected.size());
    for (std::size_t first = 0; first < ids.size(); first += kRowsAtOnce) {
      const std::size_t rows = std::min(kRowsAtOnce, ids.size() - first);
      const std::vector<float> values = read(static_cast<const float*>(sums.values) + first * width_, rows * width_);
      for (std::size_t row = 0; row < rows; ++row) {
        const auto entry = expected.extract(ids[first + row]);
        if (entry.empty() || !is_sum_of(std::span{values}.subspan(row * width_, width_), entry.mapped())) return false;
      }
    }
    return true;
  }

 private:
  using Uses = std::array<std::int64_t, kPatterns>;  // How often each pattern was added to a row.

  [[nodiscard]] std::unordered_map<std::int64_t, Uses> uses_by_id() const {
    std::unordered_map<std::int64_t, Uses> uses;
    for (int rank = 0; rank < communicator_.size(); ++rank) {
      for (std::size_t lookup = 0; const std::int64_t id : lookups_.ids_of(rank))
        ++uses[id][pattern_of(lookup++, rank)];
    }
    return uses;
  }

  static bool is_sum_of(std::span<const float> row, const Uses& uses) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      double sum = 0;
      for (std::size_t pattern = 0; pattern < kPatterns; ++pattern) {
        sum += static_cast<double>(uses[pattern]) * element(pattern, column);
      }
      if (row[column] != sum) return false;
    }
    return true;
  }

  template <class T>
  std::vector<T> read(const T* on_device, std::size_t count) {
    std::vector<T> values(count);
    device_.copy(values.data(), on_device, count * sizeof(T));
    communicator_.wait();
    return values;
  }

  Communicator& communicator_;
  Device& device_;
  SkewedLookups lookups_;
  std::size_t count_;
  std::size_t width_;
  Buffer ids_;
  Buffer values_;
  std::vector<float> patterns_;
};

}  // namespace

BenchReport bench_sparse(BenchHarness& harness, const SparseBenchOptions& options) {
  Communicator& communicator = harness.communicator();
  const TableShape table = options.lookups.table;
  LookupGradient gradient{communicator, options.lookups};
  const std::unique_ptr<RowMerger> merger = communicator.device().rows().make_merger(table);
  const std::vector<int> hosts = number_hosts(HostValues{communicator}.all_gather(network_identity()));
  SparseAllReduce all_reduce{communicator,
                             {table},
                             measure_link(communicator),
                             SparseOptions{.scheme = options.scheme, .host_of_rank = hosts}};

  Rows sums;
  const BenchTiming timing =
      harness.time({.prepare = [&] { gradient.write(); },
                    .run = [&] { sums = all_reduce(std::array{gradient.merge(*merger, all_reduce.room(0))})[0]; },
                    .is_right = [&] { return gradient.sums_to(sums); }});
  const SparseTraffic& traffic = all_reduce.traffic()[0];
  return {.title = text("Sparse all-reduce of ", counted(options.lookups.ids_per_rank, "lookup"), " a rank, in ",
                        counted(table.rows, "row"), " of ", counted(table.width, "float")),
          .result = {communicator.size() == 1 ? "none" : std::string{name_of(traffic.scheme)}, timing},
          .facts = {{"rows", table.rows},
                    {"dim", table.width},
                    {"ids", options.lookups.ids_per_rank},
                    {"mean_rows_per_rank", traffic.rows_of_all_ranks / communicator.size()},
                    {"union_rows", gradient.count_of(sums)}}};
}

}  // namespace lockstep
