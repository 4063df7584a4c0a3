// Saves the registry. Training waits only for one copy in memory; hashing and writing go on in the background.
#pragma once

#include <future>
#include <optional>

#include "worker/compute/compute.h"
#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/state/registry.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

class Checkpointer {
 public:
  Checkpointer(CheckpointStore& store, const Registry& registry, Compute& compute, std::uint64_t memory_limit,
               Metadata metadata, Log& log);
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer();

  [[nodiscard]] bool busy() const;

  // Maps the staging memory in the background, since page faults would take several times as long as the copy itself.
  // Under a limit on host memory it does nothing: the copy then lives only while it is written, and steps wait for it.
  void prepare();

  enum class Then : std::uint8_t { kKeepMemory, kFreeMemory };

  // Waits for the last save first. A failure is logged, and training goes on. A best state that could not be written
  // stays in memory, and the next save writes it first.
  void save_in_background(std::int64_t step, bool best, Then then);

  // Writes without staging, and is durable on return. Throws std::system_error.
  void save_now(std::int64_t step, bool best, const Registry& registry, Metadata more);

 private:
  struct StagedState {
    std::int64_t step;
    TensorsAsBytes tensors;
    Metadata metadata;
  };

  void wait();
  [[nodiscard]] bool limit_has_room();
  void flush_unsaved_best(bool superseded);
  // Writes the file of frozen tensors first, if it is needed.
  std::vector<NamedTensor> entries_to_save(const Registry& registry);
  std::vector<NamedTensor> copy_to_staging(const std::vector<NamedTensor>& entries);

  CheckpointStore& store_;
  const Registry& registry_;
  Compute& compute_;
  std::int64_t limit_;  // On the memory that holds the staging buffer. Zero is none.

  bool told_of_no_room_ = false;
  Metadata metadata_;
  Log& log_;
  std::size_t bytes_ = 0;
  std::optional<FrozenFile> frozen_;
  Buffer staging_;                           // Only the background task may touch these two while it runs.
  std::optional<StagedState> unsaved_best_;  // Points into staging_.
  bool prepared_ = false;
  std::future<void> task_;
};

}  // namespace lockstep
