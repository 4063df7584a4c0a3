#include "worker/state/checkpointer.h"

#include <ATen/ops/from_blob.h>
#include <sys/mman.h>

#include <cstring>

#include "base/text.h"
#include "kernels/cpu/streaming_copy.h"
#include "worker/files/folder.h"
#include "worker/state/replica_check.h"

namespace lockstep {
namespace {

std::size_t padded(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

constexpr std::size_t kLeastFrozenBytes = 64 << 10;  // Fewer are not worth a checkpoint that needs a second file.

std::size_t staging_bytes(const std::vector<NamedTensor>& entries) {
  std::size_t bytes = 0;
  for (const NamedTensor& entry : entries) bytes += padded(entry.tensor.nbytes());
  return bytes;
}

// Uses mmap so that freeing returns the memory to the system. Empty if there is not enough.
Buffer map_and_fault_in(std::size_t bytes, Compute& compute) {
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return {};
  madvise(data, bytes, MADV_HUGEPAGE);
  std::memset(data, 0, bytes);
  const auto charge = [&compute, size = static_cast<std::int64_t>(bytes)](int sign) {
    if (compute.device().is_cpu()) compute.charge(sign * size);
  };
  charge(1);
  return {data, bytes, [bytes, charge](std::byte* mapped) {
            munmap(mapped, bytes);
            charge(-1);
          }};
}

}  // namespace

Checkpointer::Checkpointer(CheckpointStore& store, const Registry& registry, Compute& compute,
                           std::uint64_t memory_limit, Metadata metadata, Log& log)
    : store_(store),
      registry_(registry),
      compute_(compute),
      limit_(compute.device().is_cpu() ? static_cast<std::int64_t>(memory_limit) : 0),
      metadata_(std::move(metadata)),
      log_(log),
      bytes_(staging_bytes(registry.without(Placement::kFrozen).entries()) +
             std::min(staging_bytes(registry.fixed_entries(Placement::kFrozen)), kLeastFrozenBytes)) {}

Checkpointer::~Checkpointer() { wait(); }

bool Checkpointer::busy() const {
  return task_.valid() && task_.wait_for(std::chrono::seconds{0}) != std::future_status::ready;
}

void Checkpointer::wait() {
  if (task_.valid()) task_.wait();
}

bool Checkpointer::limit_has_room() {
  const bool has_room = compute_.memory().now + static_cast<std::int64_t>(bytes_) <= limit_;
  if (!has_room && !std::exchange(told_of_no_room_, true)) {
    log_.info(text("--memory-limit has no room for a checkpoint's copy of ", byte_size(bytes_),
                   ", so training waits while one is written."));
  }
  return has_room;
}

void Checkpointer::prepare() {
  if (prepared_ || busy() || unsaved_best_ || limit_ > 0) return;
  prepared_ = true;
  task_ = std::async(std::launch::async, [this] { staging_ = map_and_fault_in(bytes_, compute_); });
}

// A frozen tensor that has changed since that file was written, as a moving-average teacher does, is in the checkpoint.
std::vector<NamedTensor> Checkpointer::entries_to_save(const Registry& registry) {
  const std::vector<NamedTensor> frozen = registry.fixed_entries(Placement::kFrozen);
  metadata_.erase(kFrozenKey);
  if (staging_bytes(frozen) < kLeastFrozenBytes) return registry.entries();
  Metadata sums;
  for (std::size_t at = 0; const std::uint64_t sum : checksums(frozen, compute_.kernels())) {
    sums["checksum." + frozen[at++].name] = std::to_string(sum);
  }
  if (!frozen_ || !is_present(frozen_->path)) frozen_ = store_.frozen_file_in_use();
  if (!frozen_) frozen_ = store_.save_frozen(TensorsAsBytes{frozen}.bytes(), sums);
  metadata_[kFrozenKey] = frozen_->id;
  std::vector<NamedTensor> entries = registry.without(Placement::kFrozen).entries();
  for (const NamedTensor& entry : frozen) {
    const std::string key = "checksum." + entry.name;
    if (frozen_->metadata[key] != sums[key]) entries.push_back(entry);
  }
  return entries;
}

std::vector<NamedTensor> Checkpointer::copy_to_staging(const std::vector<NamedTensor>& entries) {
  std::vector<NamedTensor> copies;
  std::byte* next = staging_.data();
  for (const auto& [name, tensor] : entries) {
    copies.push_back({name, at::from_blob(next, tensor.sizes(), tensor.scalar_type())});
    if (tensor.is_contiguous() && compute_.device().is_cpu()) {
      streaming_copy(next, static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes());
    } else if (tensor.is_contiguous()) {
      compute_.kernels().copy(next, tensor.const_data_ptr(), tensor.nbytes());
    } else {
      copies.back().tensor.copy_(tensor);  // For example, a channels-last tensor.
    }
    next += padded(tensor.nbytes());
  }
  compute_.kernels().synchronize();
  return copies;
}

// A later checkpoint remembers the best step, so it must not be written while that step's file is missing.
void Checkpointer::flush_unsaved_best(bool superseded) {
  wait();
  if (unsaved_best_ && !superseded)
    store_.save(unsaved_best_->step, unsaved_best_->tensors.bytes(), unsaved_best_->metadata, true);
  unsaved_best_.reset();
  if (limit_ > 0) staging_ = {};
}

void Checkpointer::save_in_background(std::int64_t step, bool best, Then then) {
  const auto report = [this, step](const std::exception& error) {
    log_.error(text("the checkpoint of step ", step, " was not saved: ", error.what(),
                    ". Earlier checkpoints are whole, and training goes on."));
  };
  try {
    flush_unsaved_best(best);
    const std::vector<NamedTensor> entries = entries_to_save(registry_);
    if (const std::size_t bytes = staging_bytes(entries); bytes > bytes_) {  // An optimizer's state has grown.
      bytes_ = bytes;
      staging_ = {};
      prepared_ = false;
    }
    prepare();
    wait();
    if (limit_ > 0) {
      then = Then::kFreeMemory;
      if (limit_has_room()) staging_ = map_and_fault_in(bytes_, compute_);
    }
    prepared_ = staging_.size() > 0 && then == Then::kKeepMemory;
    if (staging_.size() == 0) {  // No memory for a copy, so training has to wait for the disk.
      store_.save(step, TensorsAsBytes{entries}.bytes(), metadata_, best);
      return;
    }
    StagedState state{step, TensorsAsBytes{copy_to_staging(entries)}, metadata_};
    compute_.expect_release(true);
    task_ = std::async(std::launch::async, [this, best, then, report, state = std::move(state)]() mutable {
      try {
        store_.save(state.step, state.tensors.bytes(), state.metadata, best);
      } catch (const std::exception& error) {
        report(error);
        if (best) unsaved_best_ = std::move(state);
      }
      if (then == Then::kFreeMemory && !unsaved_best_) staging_ = {};
      compute_.expect_release(false);
    });
  } catch (const std::system_error& error) {
    compute_.expect_release(false);
    report(error);
  }
}

void Checkpointer::save_now(std::int64_t step, bool best, const Registry& registry, Metadata more) {
  flush_unsaved_best(best);
  const TensorsAsBytes tensors{entries_to_save(registry)};
  more.insert(metadata_.begin(), metadata_.end());
  store_.save(step, tensors.bytes(), more, best);
}

}  // namespace lockstep
