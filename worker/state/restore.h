// Reads a checkpoint's tensors whole, whether one file has them or the shards' files have them in parts.
#pragma once

#include "base/error.h"
#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/state/registry.h"

namespace lockstep {

// In a shard's file, the part of a dense tensor that starts at element `first` of its memory.
std::string piece_name(std::string_view tensor, std::int64_t first);
// The strides of a parameter whose memory is not in row-major order.
inline constexpr std::string_view kStrides = "strides/";

// It may borrow the file's bytes. Undefined if there is no such tensor of this shape, or it is a sharded table's.
at::Tensor stored_tensor(const Checkpoint& checkpoint, const std::string& name, at::IntArrayRef shape);

// Fills every entry. Throws InputError if the checkpoint is of another model.
void restore(const Registry& registry, const Checkpoint& checkpoint);

InputError lacks_tensor(const Checkpoint& checkpoint, const std::string& name, at::IntArrayRef shape);

}  // namespace lockstep
