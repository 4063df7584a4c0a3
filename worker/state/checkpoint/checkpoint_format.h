// What makes a safetensors file a checkpoint: these keys among its metadata.
//   lockstep.format        the format's version
//   lockstep.step          the steps done
//   lockstep.xxh3.<name>   XXH3-64 of that tensor's bytes, as 16 hex digits
//   lockstep.header_xxh3   the same of every byte before the tensors, with its own digits taken as zeros
//   lockstep.frozen        in format 2: the header's checksum of the file beside it that has the tensors which it lacks
// So each byte of both files is under a checksum.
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

std::string id_of(const Metadata& sealed);
std::filesystem::path frozen_file_path(const std::filesystem::path& folder, const std::string& id);

// These check every checksum. They throw NewerFormatError, or InputError if a file is not whole.
Checkpoint open_checkpoint(const std::filesystem::path& path);  // With its frozen tensors.
Checkpoint open_frozen_file(const std::filesystem::path& folder, const std::string& id);

// Any safetensors file. A checkpoint comes with its frozen tensors, unless it was copied away from them.
SafetensorsFile open_weights(const std::filesystem::path& path);

}  // namespace lockstep
