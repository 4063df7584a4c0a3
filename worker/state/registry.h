// Everything that a run is, by name. Checkpoints, the hand-over to a new group and the check of replicas all walk this
// one list, so state that is registered cannot be forgotten by any of them.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "collectives/host_values.h"
#include "worker/state/counters.h"

namespace lockstep {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

// State whose tensors come and go, as a torch.optim optimizer's do.
class VaryingState {
 public:
  struct Snapshot {
    std::string outline;               // All but the tensors' contents. Equal states have equal outlines.
    std::vector<NamedTensor> tensors;  // Dense in memory, and valid until the next update.
  };

  virtual ~VaryingState() = default;

  virtual Snapshot snapshot() = 0;

  // New tensors for the outline, in a snapshot's order. Throws InputError if it is of another kind of state.
  virtual std::vector<NamedTensor> make_room(const std::string& outline) = 0;
  virtual void adopt() = 0;  // Those tensors, once they are filled.
};

class Registry {
 public:
  static constexpr std::string_view kModelPrefix = "model/";
  static constexpr std::string_view kUpdatesPrefix = "updates/";             // Each trained parameter has one.
  static constexpr std::string_view kEndedEarlyName = "run/ended_early_at";  // Older checkpoints lack it.

  // The tensor's memory is dense, and may move. The names are those of the checkpoint format.
  void add(std::string name, const at::Tensor& tensor);
  void add(std::string name, std::int64_t& value);
  void add(std::string name, double& value);
  void add(Counters& counters);

  // Its outline is saved as PREFIX/outline, unless that is empty. If `replicated`, the check of replicas covers it.
  void add(const std::string& prefix, VaryingState& state, bool replicated);

  [[nodiscard]] std::vector<NamedTensor> entries() const;  // As of now, with the varying states and their outlines.
  [[nodiscard]] std::uint64_t layout_hash() const;         // Of the names, types and shapes that do not vary.

  // Takes on another copy's state: `fill` writes to each tensor that a copy with those outlines has.
  void overwrite(const std::function<std::string(const std::string& name)>& outline_named,
                 const std::function<void(const NamedTensor&)>& fill) const;

  // Collective. `takers` get the state of `giver`; that of other ranks is not touched. `compute` is the queue in which
  // the tensors are written.
  void hand_over(Communicator& communicator, Device& compute, int giver, std::span<const int> takers);

  // Collective. Throws AgreedFailure, naming ranks and tensor, unless all ranks hold identical bits.
  void check_replicas(HostValues& host, Device& compute, std::int64_t step) const;

 private:
  struct Varying {
    std::string outline_name;
    VaryingState* state;
    bool replicated;
  };

  [[nodiscard]] std::vector<NamedTensor> fixed_entries() const;
  [[nodiscard]] std::vector<NamedTensor> entries(bool replicated_only) const;

  std::vector<NamedTensor> entries_;
  std::vector<Varying> varying_;
};

// Of each tensor's bytes. `compute` is the queue in which they are written.
std::vector<std::uint64_t> checksums(const std::vector<NamedTensor>& tensors, Device& compute);

// Collective, with the same names on all ranks. The first tensor in whose bits the ranks differ, as "'w' on rank 1
// differs from that on rank 0"; or nothing.
std::string first_difference(const std::vector<NamedTensor>& tensors, HostValues& host, Device& compute);

}  // namespace lockstep
