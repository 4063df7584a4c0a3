// Everything that a run is, by name. Checkpoints, the hand-over to a new group and the check of replicas all walk this
// one list, so state that is registered cannot be forgotten by any of them.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "collectives/host_values.h"
#include "worker/trainer/counters.h"

namespace lockstep {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

class Registry {
 public:
  static constexpr std::string_view kModelPrefix = "model/";

  // The tensor's memory is dense, and stays where it is. The names are those of the checkpoint format.
  void add(std::string name, const at::Tensor& tensor);
  void add(std::string name, std::int64_t& value);
  void add(std::string name, double& value);
  void add(Counters& counters);

  [[nodiscard]] const std::vector<NamedTensor>& entries() const { return entries_; }
  [[nodiscard]] std::uint64_t layout_hash() const;  // Of names, types and shapes.

  // Collective. `compute` is the queue in which the tensors are written.
  void broadcast(Communicator& communicator, Device& compute, int root);

  // Collective. Throws AgreedFailure, naming ranks and tensor, unless all ranks hold identical bits.
  void check_replicas(HostValues& host, Device& compute, std::int64_t step) const;

 private:
  [[nodiscard]] std::vector<std::uint64_t> checksums(Device& compute) const;

  std::vector<NamedTensor> entries_;
};

}  // namespace lockstep
