#include "worker/state/restore.h"

#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/saved_table.h"
#include "worker/state/tensor_files.h"

namespace lockstep {
namespace {

std::string without_prefix(const std::string& name) { return name.substr(name.find('/') + 1); }

// A sharded table shows in the registry and in the manifest only by its count of updates.
std::string as_tensor_of_model(const std::string& name) {
  return name.starts_with(Registry::kUpdatesPrefix) ? text(Registry::kModelPrefix, without_prefix(name)) : name;
}

at::Tensor from_pieces(const Checkpoint& checkpoint, const std::string& name, at::IntArrayRef shape) {
  const std::string prefix = name + "@";
  at::Tensor whole;
  std::int64_t found = 0;
  for (const Checkpoint& shard : checkpoint.shards) {
    const std::span<const TensorBytes> all = shard.file.tensors();
    for (auto each = std::ranges::lower_bound(all, prefix, {}, &TensorBytes::name);
         each != all.end() && each->name.starts_with(prefix); ++each) {
      std::int64_t first = 0;
      const char* const end = each->name.data() + each->name.size();
      if (std::from_chars(each->name.data() + prefix.size(), end, first).ptr != end) continue;
      const at::Tensor piece = view_of(&*each);
      if (!whole.defined()) {
        const at::Tensor strides = view_of(shard.file.find(text(kStrides, without_prefix(name))), {std::ssize(shape)});
        whole = strides.defined()
                    ? at::empty_strided(shape, {strides.const_data_ptr<std::int64_t>(), shape.size()}, piece.options())
                    : piece.new_empty(shape);
      }
      if (!whole.is_non_overlapping_and_dense() || first + piece.numel() > whole.numel()) return {};
      whole.as_strided({piece.numel()}, {1}, first).copy_(piece);
      found += piece.numel();
      shard.file.release_pages();
    }
  }
  return whole.defined() && found == whole.numel() ? whole : at::Tensor{};
}

InputError of_another_model(const Checkpoint& checkpoint, const std::string& how) {
  return InputError{text(named(checkpoint.path), " ", how,
                         ", so it is of another model. Choose another --out; --init takes over the weights that fit.")};
}

void restore_tensor(const Checkpoint& checkpoint, const std::string& name, const at::Tensor& into) {
  if (const at::Tensor stored = stored_tensor(checkpoint, name, into.sizes()); stored.defined()) {
    into.copy_(stored);
    return;
  }
  const std::shared_ptr<SavedTable> table =
      checkpoint.shards.empty() ? nullptr : SavedTable::in(checkpoint, without_prefix(name));
  if (!table || !table->read_whole(name.substr(0, name.find('/') + 1), into)) {
    throw lacks_tensor(checkpoint, name, into.sizes());
  }
}

}  // namespace

std::string piece_name(std::string_view tensor, std::int64_t first) { return text(tensor, "@", first); }

InputError lacks_tensor(const Checkpoint& checkpoint, const std::string& name, at::IntArrayRef shape) {
  return of_another_model(checkpoint, text("has no ", in_quotes(name), " of shape ", shape));
}

at::Tensor stored_tensor(const Checkpoint& checkpoint, const std::string& name, at::IntArrayRef shape) {
  const TensorBytes* const in_one_file = checkpoint.file.find(name);
  return in_one_file != nullptr ? view_of(in_one_file, shape) : from_pieces(checkpoint, name, shape);
}

void restore(const Registry& registry, const Checkpoint& checkpoint) {
  const SafetensorsFile& file = checkpoint.file;
  std::set<std::string> ours;
  for (const NamedTensor& entry : registry.entries()) ours.insert(as_tensor_of_model(entry.name));
  for (const TensorBytes& stored : file.tensors()) {
    const std::string name = as_tensor_of_model(stored.name);
    if (name.starts_with(Registry::kModelPrefix) && !ours.contains(name)) {
      throw of_another_model(checkpoint, text("also has ", in_quotes(name)));
    }
  }
  std::vector<NamedTensor> targets = registry.fixed_entries();
  for (const Registry::Varying& each : registry.varying_entries()) {
    std::string outline;
    if (const TensorBytes* const stored = file.find(each.outline_name)) {
      outline.assign(reinterpret_cast<const char*>(stored->bytes.data()), stored->bytes.size());
    }
    std::ranges::move(each.state->make_room(outline), std::back_inserter(targets));
  }
  for (const auto& [name, tensor] : targets) {
    if (name != Registry::kEndedEarlyName || file.find(name) != nullptr) restore_tensor(checkpoint, name, tensor);
  }
  for (const Registry::Varying& each : registry.varying_entries()) each.state->adopt();
}

}  // namespace lockstep
