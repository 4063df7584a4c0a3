// Times the dense and sparse all-reduce over NCCL. gpu_nccl_test checks their results.
#include "base/text.h"
#include "bench/collectives/skewed_lookups.h"
#include "collectives/link.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "kernels/mirror.h"
#include "tests/gpu/harness.h"
#include "tests/gpu/processes.h"

namespace lockstep::harness {
namespace {

void run_rank(Bootstrap& bootstrap, const Connect& connect) {
  if (bootstrap.size() == 1) throw Skip{"one card has no peer"};
  const auto group = connect({.timeout = Seconds{120}});
  const auto report = [&](const std::string& name, const std::function<void()>& work) {
    const std::uint64_t before = group->bytes_sent();
    work();
    const std::uint64_t sent = group->bytes_sent() - before;
    const double seconds = median_seconds(work, [&] { group->wait(); });
    if (group->rank() != 0) return;
    std::cout << name << ": " << decimal(1e3 * seconds, 3) << " ms; rank 0 sends " << byte_size(sent) << " at "
              << decimal(1e-9 * static_cast<double>(sent) / seconds, 2) << " GB/s\n";
  };

  for (const std::size_t bytes : {4 << 10, 1 << 20, 16 << 20, 100 << 20}) {
    const Buffer data = group->allocate(bytes);
    report("dense, " + byte_size(bytes),
           [&] { group->all_reduce(data.data(), bytes / sizeof(float), DType::kFloat32); });
  }

  const SkewedLookups load;
  const std::vector<std::int64_t> ids = load.ids_of(group->rank());
  Mirror mirror{group->device()};
  const auto merger = group->device().rows().make_merger(load.table);
  merger->add(mirror.upload(ids), mirror.zeros<float>(ids.size() * load.table.width), ids.size());
  const std::array mine{merger->finish()};
  const Link link = measure_link(*group);
  using enum SparseScheme;
  for (const auto& [name, scheme] :
       {std::pair{"auto", kAuto}, {"all-gather", kAllGather}, {"hashed owners", kHashedOwners}, {"dense", kDense}}) {
    SparseAllReduce reduce{*group, {load.table}, link, scheme};
    report(text("sparse, 65,536 lookups a rank in 1M x 64, ", name), [&] { reduce(mine); });
  }
}

}  // namespace
}  // namespace lockstep::harness

int main(int argc, char** argv) {
  return lockstep::harness::run_processes(argc == 2 ? argv[1] : "", lockstep::harness::run_rank);
}
