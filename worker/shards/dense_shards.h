// The optimizer's state, the masters and the moving average of the dense parameters, for the ranges of them that this
// worker owns. Every worker holds all the weights, but updates only those ranges.
#pragma once

#include <set>

#include "kernels/device.h"
#include "worker/state/optimizer_state.h"
#include "worker/state/registry.h"
#include "worker/task/task.h"

namespace lockstep {

class DenseShards {
 public:
  // A range of one parameter's memory.
  struct Piece {
    Parameter parameter;
    std::size_t index = 0;  // Of the parameter, among the dense ones.
    std::int64_t first = 0;
    std::int64_t count = 0;

    // These are set only while the shard is held.
    std::map<std::string_view, at::Tensor> state;  // By its prefix in a checkpoint.
    const float* gradient = nullptr;

    [[nodiscard]] at::Tensor in(const at::Tensor& whole) const;  // `whole` has the parameter's strides.
  };

  DenseShards(const Settings& settings, Device& device) : settings_(settings), device_(device) {}

  // Cuts the parameters that have no pieces yet. Those that began frozen are cut one by one, so that the others' pieces
  // stay as they are.
  void cut(const std::vector<Parameter>& dense, const std::set<std::string>& thawed, const std::vector<bool>& held);
  void clear() { by_shard_.clear(); }
  [[nodiscard]] const std::vector<Piece>& pieces(int shard) const { return by_shard_[shard]; }
  [[nodiscard]] std::int64_t bytes() const;

  void hold(int shard);  // With new state, from the present weights.
  void drop(int shard);

  void point_at(const std::function<const float*(std::size_t parameter)>& gradient_of);
  void copy_gradients();  // Into memory of its own, since the group's is about to go.
  void free_gradients() { kept_ = {}; }
  // `steps` has each parameter's count of updates, this one included; or zero if it got no gradient.
  void update(const UpdateScalars& update, std::span<const std::int64_t> steps);
  void follow_write(const at::Tensor& parameter);  // As Masters::follow_write().

  void export_shard(int shard, bool with_weights, std::vector<NamedTensor>& to) const;

 private:
  void start(Piece& piece) const;
  template <class Visit>
  void for_each_held(const Visit& visit);

  const Settings& settings_;
  Device& device_;
  std::vector<std::vector<Piece>> by_shard_;
  std::vector<bool> held_;
  Buffer kept_;
  std::vector<DenseUpdate> queued_;
};

// Gives a master those elements of `weights` that are no longer its own, rounded. The rest keep their low bits.
void follow_written(const at::Tensor& master, const at::Tensor& weights);

}  // namespace lockstep
