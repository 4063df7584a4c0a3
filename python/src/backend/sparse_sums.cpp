#include "python/src/backend/sparse_sums.h"

#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include "base/text.h"
#include "collectives/call_signature.h"
#include "python/src/backend/operations.h"

namespace lockstep::backend {
namespace {

// Flattens the indices and checks them, since PyTorch does not by default, and the row kernels trust them.
at::Tensor ids_of(const at::Tensor& tensor) {
  const at::Tensor indices = tensor._indices();
  if (tensor.sparse_dim() == 0) return indices.new_zeros({tensor._nnz()});
  at::Tensor ids;
  for (std::int64_t dim = 0; dim < tensor.sparse_dim(); ++dim) {
    const at::Tensor along = indices[dim];
    if (along.numel() != 0) {
      const auto [least, most] = along.aminmax();
      if (least.item<std::int64_t>() < 0 || most.item<std::int64_t>() >= tensor.size(dim)) {
        throw InputError{text("a sparse tensor of shape ", tensor.sizes(), " has an index outside dimension ", dim)};
      }
    }
    ids = dim == 0 ? along : ids.mul(tensor.size(dim)).add_(along);
  }
  return ids.contiguous();
}

at::Tensor indices_of(at::Tensor ids, at::IntArrayRef sizes) {
  at::Tensor indices = at::empty({std::ssize(sizes), ids.numel()}, ids.options());
  for (std::int64_t dim = std::ssize(sizes) - 1; dim > 0; --dim) {
    indices[dim].copy_(ids.remainder(sizes[dim]));
    ids = ids.div(sizes[dim], "floor");
  }
  if (!sizes.empty()) indices[0].copy_(ids);
  return indices;
}

at::Tensor borrow(const void* data, at::IntArrayRef sizes, const at::Tensor& like) {
  return at::from_blob(const_cast<void*>(data), sizes, like.options());  // NOLINT(*-const-cast): it is only read.
}

}  // namespace

void SparseSums::all_reduce(const at::Tensor& tensor, bool average) {
  require_agreement(tensor);
  const at::IntArrayRef sparse_sizes = tensor.sizes().slice(0, tensor.sparse_dim());
  const at::IntArrayRef dense_sizes = tensor.sizes().slice(tensor.sparse_dim());
  const std::int64_t rows = c10::multiply_integers(sparse_sizes);
  const std::int64_t width = c10::multiply_integers(dense_sizes);
  const at::ScalarType type = tensor.scalar_type();

  const at::Tensor values = tensor._values().reshape({tensor._nnz(), width});
  const bool fits_floats = type == at::kFloat || type == at::kHalf || type == at::kBFloat16;
  const Entries sums = fits_floats && width != 0
                           ? sum_as_rows({ids_of(tensor), values.to(at::kFloat).contiguous()}, rows)
                           : sum_by_gathering({ids_of(tensor), values}, rows);
  if (average) sums.values.div_(communicator_.size());

  std::vector<std::int64_t> shape{sums.ids.numel()};
  shape.insert(shape.end(), dense_sizes.begin(), dense_sizes.end());
  // Set the storage directly, since copy_() would make yet another copy of the values.
  auto& storage = dynamic_cast<at::SparseTensorImpl&>(*tensor.unsafeGetTensorImpl());
  storage.set_indices_and_values_unsafe(indices_of(sums.ids, sparse_sizes), sums.values.to(type).view(shape));
  storage.set_coalesced(true);
}

// On a GPU this also drains the stream, within a deadline, before anything is read from it.
void SparseSums::require_agreement(const at::Tensor& tensor) {
  std::uint64_t hash = derive_seed(0, tensor.sparse_dim());
  for (const std::int64_t size : tensor.sizes()) hash = derive_seed(hash, size);
  const auto mine = static_cast<std::int64_t>(hash >> 24);
  std::int64_t total = mine;
  values_.sum({&total, 1});
  if (total == mine * communicator_.size()) return;
  throw CallsDiffer{text("the ranks' sparse tensors differ in shape: rank ", communicator_.rank(), "'s is ",
                         tensor.sizes(), ", with ", counted(tensor.sparse_dim(), "sparse dimension")),
                    {}};
}

SparseSums::Entries SparseSums::sum_as_rows(const Entries& mine, std::int64_t rows) {
  const std::int64_t width = mine.values.size(1);
  Entries sorted;
  const auto allocate = [&](std::int64_t count) {
    sorted = {mine.ids.new_empty({count}), mine.values.new_empty({count, width})};
    return RowSpan{sorted.ids.data_ptr<std::int64_t>(), static_cast<std::byte*>(sorted.values.data_ptr())};
  };
  const std::span own_ids{mine.ids.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(mine.ids.numel())};
  const std::optional<Rows> unsorted = floats_({rows, width}, own_ids, mine.values.const_data_ptr<float>(), allocate);
  if (!unsorted) return sorted;
  const auto count = static_cast<std::int64_t>(unsorted->capacity);
  if (count == 0) return mine;
  auto [ids, order] = borrow(unsorted->ids, {count}, mine.ids).sort();
  return {std::move(ids), borrow(unsorted->values, {count, width}, mine.values).index_select(0, order)};
}

// Sums with LibTorch's coalesce(), for the types that the row kernels do not handle.
SparseSums::Entries SparseSums::sum_by_gathering(const Entries& mine, std::int64_t rows) {
  const std::int64_t width = mine.values.size(1);
  const auto merged = [&](const Entries& entries) {
    const at::Tensor sparse = at::_sparse_coo_tensor_unsafe(entries.ids.unsqueeze(0), entries.values, {rows, width},
                                                            entries.values.options().layout(at::kSparse))
                                  .coalesce();
    return Entries{sparse._indices()[0], sparse._values()};
  };
  const Entries own = merged(mine);
  std::vector<std::int64_t> counts(communicator_.size());
  counts[communicator_.rank()] = own.ids.numel();
  values_.sum(counts);
  const std::int64_t total = c10::sum_integers(counts);
  const Entries all{own.ids.new_empty({total}), own.values.new_empty({total, width})};
  all_gather(communicator_, all.ids.split_with_sizes(counts), own.ids);
  all_gather(communicator_, all.values.split_with_sizes(counts), own.values);
  communicator_.wait();
  return merged(all);
}

}  // namespace lockstep::backend
