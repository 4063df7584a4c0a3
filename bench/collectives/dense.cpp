#include "bench/collectives/dense.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "collectives/bfloat16_all_reduce.h"
#include "collectives/link.h"
#include "collectives/mpi/runtime.h"
#include "collectives/narrow_all_reduce.h"

namespace lockstep {
namespace {

// The buffer repeats a pattern of small whole numbers, whose sums are exact. Its length is a prime, so a piece that
// lands in the wrong place fails the check.
constexpr std::size_t kPeriod = 16'381;

// Writes the buffer before every call, as a backward pass would. Otherwise a rank's part would stay in its own cache.
class Operand {
 public:
  Operand(Communicator& communicator, Buffer buffer)
      : communicator_(communicator), buffer_(std::move(buffer)), pattern_(kPeriod) {
    for (std::size_t index = 0; index < kPeriod; ++index) pattern_[index] = value(index, communicator.rank());
  }

  [[nodiscard]] float* data() const { return buffer_.as<float>(); }
  [[nodiscard]] std::size_t count() const { return buffer_.size() / sizeof(float); }

  static constexpr int kLargest = 61;

  struct Tolerance {
    float relative = 0;
    float absolute = 0;
  };

  BenchWork work(std::function<void()> all_reduce, Tolerance tolerance) {
    return {[this] { fill(); }, std::move(all_reduce), [this, tolerance] { return holds_sums(tolerance); }};
  }

 private:
  static float value(std::size_t index, int rank) { return static_cast<float>(1 + (index + rank) % kLargest); }

  void fill() {
    for (std::size_t first = 0; first < count(); first += kPeriod) {
      communicator_.device().copy(data() + first, pattern_.data(), std::min(kPeriod, count() - first) * sizeof(float));
    }
  }

  bool holds_sums(Tolerance tolerance) {
    std::vector<float> sums(kPeriod);
    for (std::size_t index = 0; index < kPeriod; ++index) {
      for (int rank = 0; rank < communicator_.size(); ++rank) sums[index] += value(index, rank);
    }
    const auto is_close = [&](float got, float sum) {
      return std::abs(got - sum) <= (tolerance.relative * sum) + tolerance.absolute;
    };
    std::vector<float> found(kPeriod);
    for (std::size_t first = 0; first < count(); first += kPeriod) {
      found.resize(std::min(kPeriod, count() - first));
      communicator_.device().copy(found.data(), data() + first, found.size() * sizeof(float));
      communicator_.wait();
      if (!std::equal(found.begin(), found.end(), sums.begin(), is_close)) return false;
    }
    return true;
  }

  Communicator& communicator_;
  Buffer buffer_;
  std::vector<float> pattern_;
};

// As a step does it, with the rounding, the marks of overflows and the next ranges. The first call travels whole.
BenchRow time_integers(BenchHarness& harness, Operand& operand, NarrowFormat format) {
  if (operand.count() % kNarrowBlock != 0 || format.most() == 0) {
    throw InputError{text("--wire int", format.bits, " needs --bytes in whole KiB, and at most ",
                          NarrowFormat{format.bits}.most(), " ranks")};
  }
  Communicator& communicator = harness.communicator();
  Device& device = communicator.device();
  const Buffer ranges = communicator.allocate(operand.count() / kNarrowBlock * sizeof(float));
  NarrowAllReduce narrow{communicator, operand.count(), format, DType::kFloat32, ranges.as<float>()};
  Random seeds{static_cast<std::uint64_t>(communicator.rank())};
  const auto all_reduce = [&] {
    narrow.clear(device);
    narrow.add(device, 0, {operand.data(), operand.count()}, 1, seeds.next());
    narrow.reduce(0, operand.count());
    narrow.reduce_overflows(operand.data());
    narrow.read(device, operand.data());
    narrow.adapt_ranges(device);
  };
  // Each rank's error is below one unit, and the range settles near twice the total over the root of the ranks.
  const auto ranks = static_cast<float>(communicator.size());
  const float error = 4 * std::sqrt(ranks) * ranks * Operand::kLargest / static_cast<float>(format.most());
  return {text("int", format.bits), harness.time(operand.work(all_reduce, {.absolute = error}))};
}

BenchRow time_ours(BenchHarness& harness, const DenseBenchOptions& options) {
  Communicator& communicator = harness.communicator();
  Operand operand{communicator, options.own_buffer ? communicator.device().allocate(options.bytes)
                                                   : communicator.allocate(options.bytes)};
  if (is_integer(options.wire)) {
    return time_integers(harness, operand, {options.wire == WireFormat::kInt8 ? 8 : 16, communicator.size()});
  }
  if (options.wire == WireFormat::kBf16) {
    Bfloat16AllReduce all_reduce{communicator};
    return {"bf16 owners",
            harness.time(operand.work([&] { all_reduce(operand.data(), operand.count()); }, {.relative = 0x1p-8F}))};
  }
  const auto all_reduce = [&] { communicator.all_reduce(operand.data(), operand.count(), DType::kFloat32); };
  return {communicator.algorithm(options.bytes), harness.time(operand.work(all_reduce, {}))};
}

bool mpi_can_do_the_same(BenchHarness& harness) {
  Communicator& communicator = harness.communicator();
  return harness.mpi() != nullptr && harness.mpi()->size() == communicator.size() && communicator.device().is_host();
}

BenchRow time_mpi(BenchHarness& harness, std::size_t bytes) {
  const MpiLibrary& mpi = harness.mpi()->library();
  Operand operand{harness.communicator(), harness.communicator().device().allocate(bytes)};
  const auto all_reduce = [&] {
    constexpr std::size_t kMostElements = std::size_t{1} << 30;
    for (std::size_t first = 0; first < operand.count(); first += kMostElements) {
      const auto count = static_cast<int>(std::min(kMostElements, operand.count() - first));
      mpi.allreduce(mpi.in_place, operand.data() + first, count, mpi.float32, mpi.sum, mpi.comm_world);
    }
  };
  return {"MPI_Allreduce", harness.time(operand.work(all_reduce, {}))};
}

}  // namespace

BenchReport bench_dense(BenchHarness& harness, const DenseBenchOptions& options) {
  BenchReport report{.title = text("All-reduce of ", byte_size(options.bytes)), .result = time_ours(harness, options)};
  if (options.beside_mpi && mpi_can_do_the_same(harness)) {
    report.peers.push_back(time_mpi(harness, options.bytes));
  }
  // What each link of a ring must carry to match this time.
  const double ranks = harness.communicator().size();
  const double bus_bytes = static_cast<double>(options.bytes) * 2 * (ranks - 1) / ranks;
  const Link link = measure_link(harness.communicator());
  report.facts = {{"bytes", static_cast<std::int64_t>(options.bytes)},
                  {"bus_gbit_per_second", bus_bytes * 8 / (report.result.timing.median_ms * 1e6)},
                  {"link_latency_us", link.latency_seconds * 1e6},
                  {"link_gbit_per_second", link.bytes_per_second * 8 / 1e9}};
  return report;
}

}  // namespace lockstep
