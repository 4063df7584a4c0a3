#include "worker/state/checkpoint/checkpoint_store.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <iomanip>

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/checkpoint_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kExtension = ".safetensors";
constexpr std::string_view kBestName = "best.safetensors";

using NewestFirst = std::multimap<std::int64_t, fs::path, std::greater<>>;

NewestFirst numbered_files(const fs::path& folder) {
  NewestFirst found;
  if (!is_folder(folder)) return found;
  for (const fs::path& path : list_folder(folder).files) {
    const std::string name = path.filename();
    if (!name.starts_with(kPrefix)) continue;
    std::int64_t step = 0;
    const auto [rest, problem] = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (problem == std::errc{} && rest == kExtension) found.emplace(step, path);
  }
  return found;
}

// best.safetensors is tried last, since it is never newer than a numbered file that was written in full.
std::vector<fs::path> candidates(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& [step, path] : numbered_files(folder)) paths.push_back(path);
  if (is_present(folder / kBestName)) paths.push_back(folder / kBestName);
  return paths;
}

// A checkpoint that was set aside as damaged keeps its shards too, if it can still name them. Throws InputError.
std::optional<std::string> shards_named_by(const fs::path& file) {
  try {
    const Metadata metadata = SafetensorsFile{file}.metadata();
    return metadata.contains(kShardsKey) ? std::optional{metadata.at(kShardsKey)} : std::nullopt;
  } catch (const InputError&) {
    if (file.extension() == kExtension) throw;
    return std::nullopt;
  }
}

}  // namespace

bool has_checkpoints(const fs::path& folder) { return !candidates(folder).empty(); }

std::int64_t latest_checkpoint_step(const fs::path& folder) {
  const NewestFirst files = numbered_files(folder);
  return files.empty() ? 0 : files.begin()->first;
}

CheckpointStore::CheckpointStore(fs::path folder, std::int64_t keep, Log& log)
    : folder_(std::move(folder)), keep_(std::max<std::int64_t>(keep, 1)), log_(log) {}

void verify_all_shards(const Checkpoint& checkpoint) { std::ranges::for_each(checkpoint.shards, verify_tensors); }

std::optional<Checkpoint> CheckpointStore::newest(const ShardVerifier& verify_shards) {
  std::vector<fs::path> damaged;
  std::vector<std::string> faults;
  for (const fs::path& path : candidates(folder_)) {
    try {
      Checkpoint checkpoint = open_checkpoint(path, verify_shards);
      for (const std::string& fault : faults) log_.warn("passing over a checkpoint: " + fault);
      damaged_ = std::move(damaged);
      return checkpoint;
    } catch (const NewerFormatError&) {
      throw;
    } catch (const InputError& fault) {
      damaged.push_back(path);
      faults.emplace_back(fault.what());
    }
  }
  if (faults.empty()) return std::nullopt;
  throw InputError{text("no checkpoint in ", named(folder_), " is whole: ", joined(faults, "; "),
                        ". Restore one from a copy, or start again with another --out")};
}

void CheckpointStore::save(std::int64_t step, std::span<const TensorBytes> tensors, const Metadata& metadata,
                           bool best) {
  make_folder(folder_);
  remove_partial_files(folder_);
  set_damaged_aside();

  const Metadata sealed = seal_checkpoint(step, tensors, metadata);
  const fs::path path = folder_ / text(kPrefix, std::setfill('0'), std::setw(8), step, kExtension);
  // The best goes first, so that a checkpoint which remembers a best step never exists without that step's file.
  if (best) write_safetensors(folder_ / kBestName, tensors, sealed);
  if (!best || !link_atomically(folder_ / kBestName, path)) write_safetensors(path, tensors, sealed);
  drop_old(step);
  drop_unused_shards(step);
}

std::optional<FrozenFile> CheckpointStore::frozen_file_in_use() const {
  for (const fs::path& path : candidates(folder_)) {
    try {
      const Metadata metadata = SafetensorsFile{path}.metadata();
      if (!metadata.contains(kFrozenKey)) continue;
      const Checkpoint frozen = open_frozen_file(folder_, metadata.at(kFrozenKey));
      return FrozenFile{metadata.at(kFrozenKey), frozen.path, frozen.file.metadata()};
    } catch (const InputError& fault) {
      log_.detail(fault.what());
    }
  }
  return std::nullopt;
}

FrozenFile CheckpointStore::save_frozen(std::span<const TensorBytes> tensors, const Metadata& metadata) {
  make_folder(folder_);
  const Metadata sealed = seal_checkpoint(0, tensors, metadata);
  FrozenFile frozen{id_of(sealed), frozen_file_path(folder_, id_of(sealed)), sealed};
  write_safetensors(frozen.path, tensors, sealed);
  return frozen;
}

// Renames damaged files, so that they are neither overwritten nor counted among those to keep.
void CheckpointStore::set_damaged_aside() {
  for (const fs::path& path : damaged_) {
    fs::path aside = path.string() + ".damaged";
    for (int copy = 2; is_present(aside); ++copy) aside = text(path.string(), ".damaged-", copy);
    std::error_code problem;
    fs::rename(path, aside, problem);
    if (!problem) log_.warn(text("kept a damaged checkpoint as ", named(aside), "; delete it when you like"));
  }
  damaged_.clear();
}

void CheckpointStore::drop_old(std::int64_t step) {
  std::int64_t kept = 0;
  try {
    for (const auto& [other_step, path] : numbered_files(folder_)) {
      if (other_step > step || ++kept <= keep_) continue;
      std::error_code problem;
      fs::remove(path, problem);
      if (problem) log_.warn(text("cannot delete the old checkpoint ", named(path), ": ", problem.message()));
    }
  } catch (const InputError& fault) {
    log_.warn(text("old checkpoints stay: ", fault.what()));
  }
}

void CheckpointStore::drop_unused_shards(std::int64_t step) {
  std::vector<fs::path> unused;
  try {
    const FolderListing listing = list_folder(folder_);
    std::ranges::copy_if(listing.folders, std::back_inserter(unused), [&](const fs::path& folder) {
      return step_of_shard_folder(folder).value_or(step + 1) <= step;
    });
    for (const fs::path& path : unused.empty() ? std::vector<fs::path>{} : listing.files) {
      if (const std::optional<std::string> name = shards_named_by(path)) std::erase(unused, folder_ / *name);
    }
  } catch (const InputError& fault) {
    return log_.warn(text("old shards stay, as a checkpoint may need them: ", fault.what()));
  }
  for (const fs::path& folder : unused) {
    std::error_code problem;
    fs::remove_all(folder, problem);
    if (problem) log_.warn(text("cannot delete the old shards in ", named(folder), ": ", problem.message()));
  }
}

}  // namespace lockstep
