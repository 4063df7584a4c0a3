#include "worker/state/checkpoint/checkpoint_format.h"

#include <xxhash.h>

#include <charconv>
#include <iomanip>
#include <regex>

#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/safetensors_header.h"

namespace lockstep {
namespace {

constexpr const char* kFormatKey = "lockstep.format";
constexpr const char* kStepKey = "lockstep.step";
constexpr const char* kShardKey = "lockstep.shard";
constexpr const char* kTensorSumPrefix = "lockstep.xxh3.";
constexpr const char* kHeaderSumKey = "lockstep.header_xxh3";
constexpr int kSumDigits = 16;

template <class Range>
std::string checksum(const Range& bytes) {
  return text(std::hex, std::setfill('0'), std::setw(kSumDigits), XXH3_64bits(bytes.data(), bytes.size()));
}

std::string_view value_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::string_view{} : found->second;
}

// Negative if there is no such number.
std::int64_t number_of(const Metadata& metadata, const std::string& key) {
  const std::string_view digits = value_of(metadata, key);
  std::int64_t number = -1;
  return std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr == digits.data() + digits.size()
             ? number
             : -1;
}

bool header_is_whole(const SafetensorsFile& file) {
  std::string header{file.header()};
  const std::string label = text('"', kHeaderSumKey, "\":\"");
  const std::size_t at = header.find(label);
  if (at == std::string::npos) return false;
  header.replace(at + label.size(), kSumDigits, kSumDigits, '0');
  return checksum(header) == value_of(file.metadata(), kHeaderSumKey);
}

Checkpoint open_one_file(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_header(path);
  verify_tensors(checkpoint);
  return checkpoint;
}

// A shard's file names itself with its folder, so one from another save or another place cannot pass for it.
std::string name_of_shard(const std::filesystem::path& file) {
  return (file.parent_path().filename() / file.filename()).string();
}

void add_shards(Checkpoint& checkpoint) {
  const std::filesystem::path name = value_of(checkpoint.file.metadata(), kShardsKey);
  if (name.empty()) return;
  const std::filesystem::path folder = folder_of(checkpoint.path) / name.filename();
  if (!is_present(folder)) {
    throw InputError{text(named(checkpoint.path), " has a part of its state in ", named(folder),
                          ", which is missing; copy the two together")};
  }
  checkpoint.shards = open_shard_files(folder);
}

}  // namespace

Checkpoint open_header(const std::filesystem::path& path) {
  SafetensorsFile file{path};
  const std::int64_t format = number_of(file.metadata(), kFormatKey);
  const bool whole_header = header_is_whole(file);
  // A newer format may checksum its header differently, so it must be refused rather than skipped as damaged.
  if (format > kCheckpointFormat) {
    throw NewerFormatError{text(named(path), " has checkpoint format ", format, ", and this Lockstep reads up to ",
                                kCheckpointFormat, "; continue with the newer Lockstep that wrote it",
                                whole_header ? "" : ". If none did, the file is damaged: move it away")};
  }
  const std::int64_t step = number_of(file.metadata(), kStepKey);
  if (!whole_header || format < 1 || step < 0) {
    throw InputError{text(named(path), " is damaged: its header does not match its checksum")};
  }
  return {step, path, std::move(file)};
}

void verify_tensors(const Checkpoint& opened) {
  for (const TensorBytes& tensor : opened.file.tensors()) {
    if (checksum(tensor.bytes) != value_of(opened.file.metadata(), kTensorSumPrefix + tensor.name)) {
      throw InputError{
          text(named(opened.path), " is damaged: tensor ", in_quotes(tensor.name), " does not match its checksum")};
    }
  }
  opened.file.release_pages();
}

std::string shard_folder_name(std::int64_t step, const std::string& stamp, int count) {
  return text("shards-", std::setfill('0'), std::setw(8), step, "-", stamp, "-", count);
}

std::optional<std::int64_t> step_of_shard_folder(const std::filesystem::path& folder) {
  const std::string name = folder.filename();
  std::smatch parts;
  if (!std::regex_match(name, parts, std::regex{"shards-([0-9]{8,18})-[0-9a-f]+-[0-9]+"})) return std::nullopt;
  return std::stoll(parts[1]);
}

std::filesystem::path shard_file_path(const std::filesystem::path& folder, int shard) {
  return folder / text(std::setfill('0'), std::setw(4), shard, ".safetensors");
}

void write_shard_file(const std::filesystem::path& folder, int shard, std::int64_t step,
                      std::span<const TensorBytes> tensors, Metadata metadata) {
  const std::filesystem::path path = shard_file_path(folder, shard);
  metadata[kShardKey] = name_of_shard(path);
  write_safetensors(path, tensors, seal_checkpoint(step, tensors, std::move(metadata)));
}

std::vector<Checkpoint> open_shard_files(const std::filesystem::path& folder) {
  const std::string name = folder.filename();
  const long count = std::strtol(name.substr(name.rfind('-') + 1).c_str(), nullptr, 10);
  if (count < 1) throw InputError{text(named(folder), " is not a folder of shards")};
  std::vector<Checkpoint> shards;
  for (int shard = 0; shard < count; ++shard) {
    const Checkpoint& opened = shards.emplace_back(open_header(shard_file_path(folder, shard)));
    if (value_of(opened.file.metadata(), kShardKey) != name_of_shard(opened.path))
      throw InputError{text(named(opened.path), " holds another shard than its name says")};
  }
  return shards;
}

Checkpoint open_with_shards(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_header(path);
  add_shards(checkpoint);
  return checkpoint;
}

Metadata seal_checkpoint(std::int64_t step, std::span<const TensorBytes> tensors, Metadata metadata) {
  const bool is_sharded = metadata.contains(kShardsKey) || metadata.contains(kShardKey);
  metadata[kFormatKey] = is_sharded ? "3" : metadata.contains(kFrozenKey) ? "2" : "1";
  metadata[kStepKey] = std::to_string(step);
  for (const TensorBytes& tensor : tensors) metadata[kTensorSumPrefix + tensor.name] = checksum(tensor.bytes);
  metadata[kHeaderSumKey] = std::string(kSumDigits, '0');
  metadata[kHeaderSumKey] = checksum(lay_out_safetensors(tensors, metadata).header);
  return metadata;
}

std::string id_of(const Metadata& sealed) { return std::string{value_of(sealed, kHeaderSumKey)}; }

std::filesystem::path frozen_file_path(const std::filesystem::path& folder, const std::string& id) {
  return folder / std::filesystem::path{text("frozen-", id, ".safetensors")}.filename();
}

Checkpoint open_frozen_file(const std::filesystem::path& folder, const std::string& id) {
  Checkpoint frozen = open_one_file(frozen_file_path(folder, id));
  if (id_of(frozen.file.metadata()) != id)
    throw InputError{text(named(frozen.path), " holds other tensors than its name says")};
  return frozen;
}

Checkpoint open_checkpoint(const std::filesystem::path& path, const ShardVerifier& verify_shards) {
  Checkpoint checkpoint = open_one_file(path);
  if (const std::string id{value_of(checkpoint.file.metadata(), kFrozenKey)}; !id.empty()) {
    checkpoint.file.add_missing_from(open_frozen_file(folder_of(path), id).file);
  }
  add_shards(checkpoint);
  if (!checkpoint.shards.empty()) verify_shards(checkpoint);
  return checkpoint;
}

Checkpoint open_weights(const std::filesystem::path& path) {
  Checkpoint weights{.path = path, .file = SafetensorsFile{path}};
  const std::string id{value_of(weights.file.metadata(), kFrozenKey)};
  if (!id.empty() && is_present(frozen_file_path(folder_of(path), id))) {
    weights.file.add_missing_from(open_frozen_file(folder_of(path), id).file);
  }
  add_shards(weights);
  return weights;
}

}  // namespace lockstep
