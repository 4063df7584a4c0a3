#include "worker/trainer/table_gradients.h"

#include <ATen/ops/arange.h>

namespace lockstep {
namespace {

std::vector<TableShape> shapes_of(const Model& model, DType type) {
  std::vector<TableShape> shapes;
  for (const Parameter& table : model.tables()) shapes.push_back({table.tensor.size(0), table.tensor.size(1), type});
  return shapes;
}

}  // namespace

TableGradients::TableGradients(const Model& model, Accumulator& accumulator, Device& compute,
                               Communicator& communicator, Link link, const SparseOptions& options,
                               const bool& in_our_backward)
    : model_(model),
      accumulator_(accumulator),
      shapes_(shapes_of(model, accumulator.type())),
      all_reduce_(communicator, shapes_, link, options),
      own_rows_(shapes_.size()),
      totals_(shapes_.size()),
      scratch_(shapes_.size()) {
  for (std::size_t table = 0; table < shapes_.size(); ++table) {
    mergers_.push_back(compute.rows().make_merger(shapes_[table]));
    hooks_.emplace_back(model.tables()[table].tensor, GradientHook::Mode::kInstead, in_our_backward,
                        [this, table](const at::Tensor& gradient) { take(table, gradient); });
  }
}

void TableGradients::clear() {
  for (std::size_t table = 0; table < mergers_.size(); ++table) mergers_[table]->clear_into(all_reduce_.room(table));
}

// A table that is also used whole, as one tied to an output layer is, gets a dense gradient: then every row is touched.
void add_table_gradient(Accumulator& accumulator, RowMerger& sums, TableShape table, const at::Tensor& gradient) {
  const bool by_rows = gradient.is_sparse() && gradient.sparse_dim() == 1;
  const at::Tensor values = (by_rows ? gradient._values() : gradient.to_dense()).to(at::kFloat).contiguous();
  const at::Tensor ids =
      by_rows ? gradient._indices().contiguous() : at::arange(values.size(0), values.options().dtype(at::kLong));
  if (ids.numel() == 0) return;
  accumulator.add_rows(sums, table, ids.const_data_ptr<std::int64_t>(), values.const_data_ptr<float>(), ids.numel());
}

void TableGradients::take(std::size_t table, const at::Tensor& gradient) {
  add_table_gradient(accumulator_, *mergers_[table], shapes_[table], gradient);
}

void TableGradients::end_backward() {
  for (std::size_t table = 0; table < hooks_.size(); ++table) {
    if (!hooks_[table].is_lost()) continue;
    if (const at::Tensor left = std::exchange(model_.tables()[table].tensor.mutable_grad(), {}); left.defined())
      take(table, left);
    hooks_[table].renew();
  }
}

void TableGradients::merge() {
  for (std::size_t table = 0; table < shapes_.size(); ++table) own_rows_[table] = mergers_[table]->finish();
}

void TableGradients::reduce() { reduced_ = all_reduce_(own_rows_); }

std::span<const Rows> TableGradients::totals() {
  for (std::size_t table = 0; table < shapes_.size(); ++table) {
    const Rows& rows = totals_[table] = reduced_[table];
    totals_[table].values = accumulator_.totals(rows.values, rows.capacity * shapes_[table].width, scratch_[table]);
  }
  return totals_;
}

}  // namespace lockstep
