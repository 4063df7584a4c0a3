// What makes a safetensors file a checkpoint: these keys among its metadata.
//   lockstep.format        the format's version
//   lockstep.step          the steps done
//   lockstep.xxh3.<name>   XXH3-64 of that tensor's bytes, as 16 hex digits
//   lockstep.header_xxh3   the same of every byte before the tensors, with its own digits taken as zeros
// So each byte of the file is under a checksum.
#pragma once

#include "base/error.h"
#include "worker/state/checkpoint/checkpoint_store.h"

namespace lockstep {

class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

// The caller's metadata with those keys added.
Metadata seal_checkpoint(std::int64_t step, std::span<const TensorBytes> tensors, Metadata metadata);

// Checks every checksum. Throws NewerFormatError, or InputError if the file is not whole.
Checkpoint open_checkpoint(const std::filesystem::path& path);

}  // namespace lockstep
