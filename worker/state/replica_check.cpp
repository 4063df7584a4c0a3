#include "worker/state/replica_check.h"

#include "base/random.h"
#include "base/text.h"
#include "worker/agreement/agreement.h"

namespace lockstep {

void check_replicas(const Registry& registry, HostValues& host, Device& compute, std::int64_t step) {
  const std::string difference = first_difference(registry.without(Placement::kRankZero).entries(), host, compute);
  if (difference.empty()) return;
  throw AgreedFailure{kExitFailed, text("after step ", step, ", ", difference,
                                        ". Either the model changes its own weights, or that hardware is faulty. "
                                        "Run the same command to continue from the last checkpoint.")};
}

std::vector<std::uint64_t> checksums(const std::vector<NamedTensor>& tensors, Device& compute) {
  std::vector<std::uint64_t> sums(tensors.size());
  const Buffer on_device = compute.allocate(sums.size() * sizeof(std::uint64_t));
  compute.zero(on_device.data(), on_device.size());
  const auto hash_those = [&](bool on_host, Device& device, std::uint64_t* into) {
    for (std::size_t at = 0; at < tensors.size(); ++at) {
      const at::Tensor& tensor = tensors[at].tensor;
      if (tensor.is_cpu() == on_host) device.dense().add_checksum(into + at, tensor.data_ptr(), tensor.nbytes());
    }
  };
  hash_those(false, compute, on_device.as<std::uint64_t>());
  compute.copy(sums.data(), on_device.data(), sums.size() * sizeof(std::uint64_t));
  compute.synchronize();
  hash_those(true, *make_cpu_device(), sums.data());
  return sums;
}

std::string first_difference(const std::vector<NamedTensor>& tensors, HostValues& host, Device& compute) {
  const std::vector<std::uint64_t> sums = checksums(tensors, compute);
  std::uint64_t of_all = 0;
  for (const std::uint64_t sum : sums) of_all = derive_seed(of_all, sum);
  if (group_by_value(host.all_gather(std::to_string(of_all))).size() == 1) return "";

  for (std::size_t at = 0; at < tensors.size(); ++at) {
    const std::vector<RankGroup> groups = group_by_value(host.all_gather(std::to_string(sums[at])));
    if (groups.size() > 1) return text(in_quotes(tensors[at].name), " on ", odd_ones_out(groups));
  }
  return "";
}

}  // namespace lockstep
