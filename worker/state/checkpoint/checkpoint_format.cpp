#include "worker/state/checkpoint/checkpoint_format.h"

#include <xxhash.h>

#include <charconv>
#include <iomanip>

#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/safetensors_header.h"

namespace lockstep {
namespace {

constexpr const char* kFormatKey = "lockstep.format";
constexpr const char* kStepKey = "lockstep.step";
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
  for (const TensorBytes& tensor : file.tensors()) {
    if (checksum(tensor.bytes) != value_of(file.metadata(), kTensorSumPrefix + tensor.name)) {
      throw InputError{
          text(named(path), " is damaged: tensor ", in_quotes(tensor.name), " does not match its checksum")};
    }
  }
  return {step, path, std::move(file)};
}

}  // namespace

Metadata seal_checkpoint(std::int64_t step, std::span<const TensorBytes> tensors, Metadata metadata) {
  metadata[kFormatKey] = metadata.contains(kFrozenKey) ? "2" : "1";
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

Checkpoint open_checkpoint(const std::filesystem::path& path) {
  Checkpoint checkpoint = open_one_file(path);
  if (const std::string id{value_of(checkpoint.file.metadata(), kFrozenKey)}; !id.empty()) {
    checkpoint.file.add_missing_from(open_frozen_file(folder_of(path), id).file);
  }
  return checkpoint;
}

SafetensorsFile open_weights(const std::filesystem::path& path) {
  SafetensorsFile file{path};
  const std::string id{value_of(file.metadata(), kFrozenKey)};
  if (!id.empty() && is_present(frozen_file_path(folder_of(path), id))) {
    file.add_missing_from(open_frozen_file(folder_of(path), id).file);
  }
  return file;
}

}  // namespace lockstep
