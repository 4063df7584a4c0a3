// What makes a safetensors file a checkpoint: these keys among its metadata.
//   lockstep.format        the format's version
//   lockstep.step          the steps done
//   lockstep.xxh3.<name>   XXH3-64 of that tensor's bytes, as 16 hex digits
//   lockstep.header_xxh3   the same of every byte before the tensors, with its own digits taken as zeros
//   lockstep.frozen        in format 2: the header's checksum of the file beside it that has the tensors which it lacks
//   lockstep.shards        in format 3: the name of the folder beside it that has a file for each shard
// A shard's file has the same keys, and its own name as `lockstep.shard`. So each byte of each file is under a
// checksum.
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

// `stamp` tells apart the states that different groups have reached at one step, whose bits may differ.
std::string shard_folder_name(std::int64_t step, const std::string& stamp, int count);
std::optional<std::int64_t> step_of_shard_folder(const std::filesystem::path& folder);  // None for any other folder.
std::filesystem::path shard_file_path(const std::filesystem::path& folder, int shard);
void write_shard_file(const std::filesystem::path& folder, int shard, std::int64_t step,
                      std::span<const TensorBytes> tensors, Metadata metadata);

// These throw NewerFormatError, or InputError if a file is not whole. They check only the headers' checksums.
Checkpoint open_header(const std::filesystem::path& path);  // Without the files that it names.
std::vector<Checkpoint> open_shard_files(const std::filesystem::path& folder);
Checkpoint open_with_shards(const std::filesystem::path& path);

// These check every checksum.
void verify_tensors(const Checkpoint& opened);
Checkpoint open_checkpoint(const std::filesystem::path& path, const ShardVerifier& verify_shards = verify_all_shards);
Checkpoint open_frozen_file(const std::filesystem::path& folder, const std::string& id);

// Any safetensors file. A checkpoint comes with its shards, and its frozen tensors unless it was copied away from them.
Checkpoint open_weights(const std::filesystem::path& path);

}  // namespace lockstep
