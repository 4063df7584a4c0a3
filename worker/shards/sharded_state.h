// The shards that this worker holds. Like the rest of a run's state, they outlive any group.
//
// A commit may tear: the group breaks when one worker has made a step and another has not. So a step's summed gradients
// stay here until it is committed, and a worker that has made it can tell the others how to.
#pragma once

#include <deque>

#include "worker/compute/compute.h"
#include "worker/shards/dense_shards.h"
#include "worker/shards/table_shards.h"

namespace lockstep {

// Shards of one version are of the same state. A step's bits may depend on its group, which `stamp` names.
struct ShardVersion {
  std::int64_t step = 0;
  std::string stamp;

  bool operator==(const ShardVersion&) const = default;
};

// What a step's vote has decided, which is all that an owner needs beside its gradients.
struct ShardUpdate {
  UpdateScalars scalars;
  // By sharded dense parameter, then by table: its count of updates, or zero if it got no gradient. Empty in a skipped
  // step.
  std::vector<std::int64_t> steps;

  [[nodiscard]] std::string encode() const;
  static ShardUpdate decode(const std::string& encoded);
};

class ShardedState {
 public:
  // What the model has now. `dense` is null unless the optimizer's state is sharded. All outlive this object.
  struct Trained {
    std::span<Table* const> tables;
    const std::vector<Parameter>* dense = nullptr;
    const std::set<std::string>* thawed = nullptr;
  };

  ShardedState(const Settings& settings, Compute& compute, Trained trained);
  ShardedState(const ShardedState&) = delete;
  ShardedState& operator=(const ShardedState&) = delete;
  ~ShardedState();

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] Compute& compute() const { return compute_; }
  [[nodiscard]] Device& host() const { return *host_; }
  [[nodiscard]] std::deque<TableShards>& tables() { return tables_; }
  [[nodiscard]] DenseShards* dense() { return dense_ ? &*dense_ : nullptr; }
  [[nodiscard]] std::span<const Parameter> dense_parameters() const;

  // Also gives shards to parameters that have been thawed.
  void register_in(Registry& registry);
  [[nodiscard]] std::vector<std::string> never_updated() const;

  [[nodiscard]] int count() const { return static_cast<int>(held_.size()); }  // Zero until the run has shards.
  [[nodiscard]] bool holds(int shard) const { return held_[shard]; }
  [[nodiscard]] TableShards::IdFilter held_ids() const;
  [[nodiscard]] const ShardVersion& version() const { return version_; }
  [[nodiscard]] const ShardUpdate& last_update() const { return last_update_; }
  [[nodiscard]] std::int64_t rows() const;
  [[nodiscard]] std::int64_t bytes() const;

  void reset(int count, ShardVersion version = {}, ShardUpdate last_update = {});  // Afterwards it holds none.
  void hold(int shard);                                                            // In the state of a new run.
  void drop(const std::function<bool(int shard)>& unwanted);
  void mark_loaded(ShardVersion version, std::int64_t updates);  // Once those that it holds are filled.

  // Tables live outside LibTorch's allocator. These count them against the limit; the second throws InputError if that
  // many more bytes would not fit.
  void charge();
  [[nodiscard]] std::string advice() const;  // For an error about memory.
  void require_room(std::int64_t more_bytes);

  void expect_commit(ShardVersion next) { pending_ = std::move(next); }  // The summed gradients are complete.
  void forget_pending();
  [[nodiscard]] const std::optional<ShardVersion>& pending() const { return pending_; }
  // Counts an update of each of the dense parameters, and then of the tables, that `touched` marks.
  ShardUpdate count_update(const UpdateScalars& scalars, const std::vector<bool>& touched);
  void commit(ShardUpdate update);

  [[nodiscard]] std::vector<NamedTensor> export_shard(int shard, bool with_weights) const;
  void import_shard(int shard, const FindTensor& find);        // What export_shard() gave on another worker.
  [[nodiscard]] std::vector<std::uint64_t> checksums() const;  // By shard.

 private:
  [[nodiscard]] std::vector<std::string> trained_names() const;

  const Settings& settings_;
  Compute& compute_;
  Trained trained_;
  std::unique_ptr<Device> host_ = make_cpu_device();
  std::deque<TableShards> tables_;
  std::optional<DenseShards> dense_;
  std::map<std::string, std::int64_t> updates_;  // By name. Every worker has all of them.
  std::vector<std::int64_t*> updates_in_order_;
  std::vector<bool> held_;
  ShardVersion version_;
  ShardUpdate last_update_;
  std::optional<ShardVersion> pending_;
  std::int64_t charged_ = 0;
};

}  // namespace lockstep
