#pragma once

#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

inline constexpr const char* kEmaKey = "ema";  // In a checkpoint's metadata, if the run keeps a moving average.

// A tensor of model.safetensors or of a checkpoint, as the run evaluates it: the moving average, if there is one. It
// may borrow the file's bytes, and is undefined if the file has no such tensor of this shape.
at::Tensor saved_weights(const Checkpoint& saved, const std::string& name, at::IntArrayRef shape);

}  // namespace lockstep
