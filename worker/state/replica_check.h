// Compares the ranks' copies of the state by checksum. `compute` is the queue in which the tensors are written.
#pragma once

#include "collectives/host_values.h"
#include "worker/state/registry.h"

namespace lockstep {

// Collective. Throws AgreedFailure, naming ranks and tensor, unless all ranks hold the same bits of replicated state.
void check_replicas(const Registry& registry, HostValues& host, Device& compute, std::int64_t step);

std::vector<std::uint64_t> checksums(const std::vector<NamedTensor>& tensors, Device& compute);

// Collective, with the same names on all ranks. Describes the first tensor in which the ranks differ, as "'w' on rank 1
// differs from that on rank 0". Empty if there is none.
std::string first_difference(const std::vector<NamedTensor>& tensors, HostValues& host, Device& compute);

}  // namespace lockstep
