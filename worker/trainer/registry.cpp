#include "worker/trainer/registry.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "base/random.h"
#include "base/text.h"
#include "worker/trainer/agreement.h"

namespace lockstep {

void Registry::add(std::string name, const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(tensor.is_non_overlapping_and_dense(), name, " has gaps in its memory");
  entries_.push_back({std::move(name), tensor.variable_data()});
}

void Registry::add(std::string name, std::int64_t& value) {
  add(std::move(name), at::from_blob(&value, {}, at::kLong));
}

void Registry::add(std::string name, double& value) { add(std::move(name), at::from_blob(&value, {}, at::kDouble)); }

void Registry::add(Counters& counters) {
  add("run/step", counters.step);
  add("run/updates", counters.updates);
  add("run/skipped_in_a_row", counters.skipped_in_a_row);
  add("run/skipped_samples", counters.skipped_samples);
  add("run/loss_scale_exponent", counters.loss_scale_exponent);
  add("run/steps_at_this_loss_scale", counters.steps_at_this_loss_scale);
  add("run/fixed_point_exponent", counters.fixed_point_exponent);
  add("run/evaluated_at", counters.evaluated_at);
  add("run/best_loss", counters.best_loss);
  add("run/evaluations_since_best", counters.evaluations_since_best);
  add("run/finished_at", counters.finished_at);
}

std::uint64_t Registry::layout_hash() const {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : entries_) {
    for (const char letter : text(name, tensor.scalar_type(), tensor.sizes(), tensor.strides())) {
      hash = derive_seed(hash, static_cast<unsigned char>(letter));
    }
  }
  return hash;
}

void Registry::broadcast(Communicator& communicator, Device& compute, int root) {
  HostValues host{communicator};
  compute.synchronize();
  for (const auto& [name, tensor] : entries_) {
    auto* const data = static_cast<char*>(tensor.data_ptr());
    if (tensor.is_cpu() && !compute.is_host()) {
      host.broadcast({data, tensor.nbytes()}, root).copy(data, tensor.nbytes());
    } else {
      communicator.broadcast(std::as_writable_bytes(std::span{data, tensor.nbytes()}), root);
    }
  }
  communicator.wait();
}

std::vector<std::uint64_t> Registry::checksums(Device& compute) const {
  std::vector<std::uint64_t> sums(entries_.size());
  const Buffer on_device = compute.allocate(sums.size() * sizeof(std::uint64_t));
  compute.zero(on_device.data(), on_device.size());
  const auto hash_those = [&](bool on_host, Device& device, std::uint64_t* into) {
    for (std::size_t at = 0; at < entries_.size(); ++at) {
      const at::Tensor& tensor = entries_[at].tensor;
      if (tensor.is_cpu() == on_host) device.dense().add_checksum(into + at, tensor.data_ptr(), tensor.nbytes());
    }
  };
  hash_those(false, compute, on_device.as<std::uint64_t>());
  compute.copy(sums.data(), on_device.data(), sums.size() * sizeof(std::uint64_t));
  compute.synchronize();
  hash_those(true, *make_cpu_device(), sums.data());
  return sums;
}

void Registry::check_replicas(HostValues& host, Device& compute, std::int64_t step) const {
  const std::vector<std::uint64_t> sums = checksums(compute);
  std::uint64_t of_all = 0;
  for (const std::uint64_t sum : sums) of_all = derive_seed(of_all, sum);
  if (factions_of(host.all_gather(std::to_string(of_all))).size() == 1) return;

  for (std::size_t at = 0; at < entries_.size(); ++at) {
    const std::vector<Faction> factions = factions_of(host.all_gather(std::to_string(sums[at])));
    if (factions.size() == 1) continue;
    std::vector<int> odd_ones;
    for (const Faction& faction : std::span{factions}.subspan(1)) {
      odd_ones.insert(odd_ones.end(), faction.ranks.begin(), faction.ranks.end());
    }
    std::ranges::sort(odd_ones);
    throw AgreedFailure{kExitFailed,
                        text("after step ", step, ", ", in_quotes(entries_[at].name), " on ", name_ranks(odd_ones),
                             " differs from that on ", name_ranks(factions.front().ranks),
                             ". Either the model changes its own weights, or that hardware is faulty. "
                             "Run the same command to continue from the last checkpoint.")};
  }
}

}  // namespace lockstep
