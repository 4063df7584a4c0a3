// Times the kernels of a step on the first GPU or, given "cpu", on one core. They are bound by memory, so a plain copy
// is the yardstick.
#include <iomanip>

#include "base/text.h"
#include "bench/collectives/skewed_lookups.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/mirror.h"
#include "kernels/self_check.h"
#include "tests/gpu/harness.h"

namespace lockstep::harness {
namespace {

constexpr SkewedLookups kLoad;
constexpr TableShape kTable = kLoad.table;
constexpr std::size_t kLookups = kLoad.ids_per_rank;

void time_kernels(Device& device) {
  check_against_cpu(device);
  std::cout << device.name() << "\n";
  const auto report = [&](const char* name, std::size_t bytes_moved, const std::function<void()>& work) {
    const double seconds = median_seconds(work, [&] { device.synchronize(); });
    std::cout << std::left << std::setw(28) << name << std::right << std::setw(9) << decimal(1e3 * seconds, 3) << " ms"
              << std::setw(9) << decimal(1e-9 * static_cast<double>(bytes_moved) / seconds, 1) << " GB/s\n";
  };

  constexpr std::size_t kCount = 1 << 24;
  constexpr std::size_t kBytes = kCount * sizeof(float);
  Mirror mirror{device};
  const std::vector<float> start(kTable.rows * kTable.width, 0.5F);
  const UpdateTarget target{mirror.upload(start), mirror.upload(start), mirror.upload(start), mirror.upload(start),
                            mirror.zeros<std::int64_t>(kTable.rows)};
  const float* gradient = mirror.upload(std::vector<float>(kCount, 0.25F));
  auto* fixed = mirror.zeros<std::int64_t>(kCount);
  auto* halves = mirror.zeros<Bfloat16>(kCount);
  auto* faults = mirror.zeros<std::uint32_t>(1);
  auto* squares = mirror.zeros<SquareSum>(1);
  auto* checksum = mirror.zeros<std::uint64_t>(1);
  UpdateRule rule{Optimizer::kAdamW, 1, 1e-3, 0.01, 0.9, 0.999, 1e-8, 1, {.decay = 0.999, .updates = 1}};

  DenseKernels& dense = device.dense();
  report("copy, 16 Mi floats", 2 * kBytes, [&] { device.copy(target.weights, gradient, kBytes); });
  report("add", 3 * kBytes, [&] { dense.add(target.weights, gradient, kCount, DType::kFloat32); });
  report("to_bfloat16", 3 * kBytes / 2, [&] { dense.to_bfloat16(halves, gradient, kCount); });
  report("add_fixed_point", 5 * kBytes, [&] { dense.add_fixed_point(fixed, gradient, kCount, {30, 50}, faults); });
  report("from_fixed_point", 3 * kBytes, [&] { dense.from_fixed_point(target.weights, fixed, kCount, 30); });
  report("add_squares", kBytes, [&] { dense.add_squares(squares, gradient, kCount); });
  report("add_checksum", kBytes, [&] { dense.add_checksum(checksum, gradient, kBytes); });
  report("AdamW with average", 9 * kBytes, [&] { device.updates().update(target, gradient, kCount, rule); });

  // Each call takes other ids than the last, as steps do, so that it does not find its rows in a cache.
  std::vector<const std::int64_t*> lookups;
  std::vector<std::unique_ptr<RowMerger>> mergers;
  std::vector<Rows> merged;
  const auto merge = [&](RowMerger& merger, const std::int64_t* ids) {
    merger.clear();
    merger.add(ids, gradient, kLookups);
    return merger.finish();
  };
  constexpr std::size_t kBatches = 16;
  for (std::size_t batch = 0; batch < kBatches; ++batch) {
    lookups.push_back(mirror.upload(kLoad.ids_of(static_cast<int>(batch))));
    merged.push_back(merge(*mergers.emplace_back(device.rows().make_merger(kTable)), lookups.back()));
  }
  const std::size_t row_bytes = mirror.download(merged[0].count, 1)[0] * kTable.row_bytes();
  std::size_t call = 0;
  rule.optimizer = Optimizer::kAdagrad;
  report("Adagrad with average, rows", 7 * row_bytes, [&] {
    ++rule.averaging.updates;
    device.updates().update_rows({target.weights, nullptr, target.second_moment, target.average, target.averaged_until},
                                 merged[++call % kBatches], kTable.width, rule);
  });
  report("add_row_squares", row_bytes,
         [&] { dense.add_row_squares(squares, merged[++call % kBatches], kTable.width); });
  report("merge 65,536 rows", kLookups * kTable.row_bytes() + row_bytes,
         [&] { merge(*mergers[0], lookups[++call % kBatches]); });
}

}  // namespace
}  // namespace lockstep::harness

int main(int argc, char** argv) {
  using namespace lockstep;
  return harness::run("kernel benchmarks", [&] {
    if (argc == 2 && std::string_view{argv[1]} == "cpu") return harness::time_kernels(*make_cpu_device());
    if (argc != 1) throw InputError{"give \"cpu\", or nothing for the first card"};
    if (visible_gpus().empty()) throw harness::Skip{"there is no GPU"};
    harness::time_kernels(*make_cuda_device(0));
  });
}
