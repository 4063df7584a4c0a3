// The list of the state that every worker holds; worker/shards has the rest. Checkpoints, the rescue save, the
// hand-over to a new group and the replica check are each written over this list, so none can miss state that is
// registered here.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "collectives/host_values.h"
#include "worker/state/counters.h"

namespace lockstep {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

// Which workers' copies of an entry count.
enum class Placement : std::uint8_t {
  kReplicated,  // Every worker holds the same bits, and the replica check proves it.
  kFrozen,      // Likewise, but it is not expected to change: it is saved and sent only if its checksum is new.
  kRankZero,    // Workers may differ, and rank 0's copy is the one that is saved.
  kGathered,    // Replicated between steps. Each part is updated by its shard's owners, who then send it to the others.
};

// State whose set of tensors changes during the run, as a torch.optim optimizer's does.
class VaryingState {
 public:
  struct Snapshot {
    std::string outline;               // Everything but the tensors' contents. Equal states have equal outlines.
    std::vector<NamedTensor> tensors;  // Dense in memory, and valid until the next update.
  };

  virtual ~VaryingState() = default;

  virtual Snapshot snapshot() = 0;

  // Allocates the outline's tensors, in a snapshot's order. Throws InputError if it describes another kind of state.
  virtual std::vector<NamedTensor> make_room(const std::string& outline) = 0;
  virtual void adopt() = 0;  // Starts using those tensors, once they are filled.
};

class Registry {
 public:
  static constexpr std::string_view kModelPrefix = "model/";
  static constexpr std::string_view kMasterPrefix = "master/";
  static constexpr std::string_view kUpdatesPrefix = "updates/";             // Each trained parameter has one.
  static constexpr std::string_view kEndedEarlyName = "run/ended_early_at";  // Older checkpoints lack it.

  struct Varying {
    std::string outline_name;
    VaryingState* state;
    Placement placement;
  };

  // Numbers are replicated. The tensor's memory must be dense, and may move. Names are part of the checkpoint format.
  void add(std::string name, const at::Tensor& tensor, Placement placement = Placement::kReplicated);
  void add(std::string name, std::int64_t& value);
  void add(std::string name, double& value);
  void add(Counters& counters);

  // Its outline is saved as PREFIX/outline, unless that is empty.
  void add(const std::string& prefix, VaryingState& state, Placement placement);

  [[nodiscard]] Registry without(Placement placement) const;

  [[nodiscard]] std::vector<NamedTensor> entries() const;  // As they are now, with the varying states and outlines.
  [[nodiscard]] std::vector<NamedTensor> fixed_entries(std::optional<Placement> only = std::nullopt) const;
  [[nodiscard]] const std::vector<Varying>& varying_entries() const { return varying_; }
  [[nodiscard]] std::uint64_t layout_hash() const;  // Covers the fixed entries' names, types and shapes.

 private:
  struct Fixed {
    std::string name;
    at::Tensor tensor;
    Placement placement;
  };

  std::vector<Fixed> entries_;
  std::vector<Varying> varying_;
};

}  // namespace lockstep
