#pragma once

#include "worker/task/table.h"
#include "worker/trainer/masters.h"
#include "worker/trainer/running_stats.h"

namespace lockstep {

// A task's tensors, checked and sorted by how the trainer treats them. A tensor with several names appears once.
class Model {
 public:
  // Throws InputError.
  Model(const ModelTensors& tensors, c10::Device device, std::span<const std::string> unproven_buffers,
        bool shards_dense);

  // The trained parameters: those that have required a gradient at any time in the run.
  [[nodiscard]] const std::vector<Parameter>& dense() const { return dense_; }
  [[nodiscard]] const std::vector<Parameter>& tables() const { return tables_; }
  [[nodiscard]] const std::vector<Parameter>& frozen() const { return frozen_; }

  // These have no parameter here. Their state is in ShardedState, as is the dense optimizer's if that is sharded.
  [[nodiscard]] std::span<Table* const> sharded_tables() const { return sharded_tables_; }
  [[nodiscard]] bool shards_dense() const { return shards_dense_; }
  void require_shardable() const;  // Throws InputError.

  // The trained parameters that began frozen. The order of thaw() calls does not affect dense() or tables().
  [[nodiscard]] const std::set<std::string>& thawed() const { return thawed_; }
  bool thaw(const std::set<std::string>& names);  // Returns whether any was frozen. Throws InputError.

  [[nodiscard]] const Masters& masters() const { return masters_; }
  [[nodiscard]] RunningStats& running_stats() { return running_stats_; }
  [[nodiscard]] bool is_running_stat(const at::Tensor& tensor) const {
    return running_stat_tensors_.contains(tensor.unsafeGetTensorImpl());
  }

  // Every tensor, frozen ones included. A tied tensor is in state_dict() under each name, and in distinct() once.
  [[nodiscard]] const std::vector<NamedTensor>& state_dict() const { return state_dict_; }
  [[nodiscard]] const std::vector<NamedTensor>& distinct() const { return distinct_; }

  // Whether its memory overlaps another tensor's, as a decoder's weight may overlap its encoder's.
  [[nodiscard]] bool shares_memory(const at::Tensor& tensor) const {
    return sharing_.contains(tensor.unsafeGetTensorImpl());
  }
  void find_shared_memory() { sharing_ = overlapping(distinct_); }

  [[nodiscard]] bool is_recurrent() const;
  [[nodiscard]] bool trains_fp16_weights() const;

  void register_in(Registry& registry) const;

 private:
  [[nodiscard]] std::vector<NamedTensor> choose_running_stats(const ModelTensors& tensors);
  void sort_parameters();
  void require_trainable(const Parameter& parameter) const;

  std::vector<Table*> sharded_tables_;
  bool shards_dense_;
  std::vector<NamedTensor> state_dict_;
  std::vector<NamedTensor> distinct_;
  TensorSet sharing_;
  TensorSet running_stat_tensors_;
  RunningStats running_stats_;
  std::vector<Parameter> parameters_;
  TensorSet trained_from_the_start_;
  std::set<std::string> thawed_;
  std::vector<Parameter> dense_;
  std::vector<Parameter> tables_;
  std::vector<Parameter> frozen_;
  Masters masters_;
};

}  // namespace lockstep
