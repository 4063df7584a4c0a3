// The gradients of embedding tables, kept as merged rows from the moment that backward makes them.
#pragma once

#include "collectives/sparse/sparse_all_reduce.h"
#include "worker/trainer/gradient_hook.h"
#include "worker/trainer/model.h"

namespace lockstep {

// Adds a gradient that autograd has given a table.
void add_table_gradient(Accumulator& accumulator, RowMerger& sums, TableShape table, const at::Tensor& gradient);

class TableGradients {
 public:
  TableGradients(const Model& model, Accumulator& accumulator, Device& compute, Communicator& communicator, Link link,
                 const SparseOptions& options, const bool& in_our_backward);
  TableGradients(const TableGradients&) = delete;
  TableGradients& operator=(const TableGradients&) = delete;

  void clear();
  void end_backward();
  void merge();
  void reduce();  // Collective. The communicator's queue must first wait for merge().

  // Each table's rows, summed over all ranks, as floats. Valid once the communicator's queue has run reduce().
  std::span<const Rows> totals();
  [[nodiscard]] bool touched(std::size_t table) const { return all_reduce_.traffic()[table].rows_of_all_ranks > 0; }
  [[nodiscard]] std::span<const SparseTraffic> traffic() const { return all_reduce_.traffic(); }

 private:
  void take(std::size_t table, const at::Tensor& gradient);

  const Model& model_;
  Accumulator& accumulator_;
  std::vector<TableShape> shapes_;
  std::vector<std::unique_ptr<RowMerger>> mergers_;
  SparseAllReduce all_reduce_;
  std::vector<Rows> own_rows_;
  std::span<const Rows> reduced_;
  std::vector<Rows> totals_;
  std::vector<Buffer> scratch_;
  std::vector<GradientHook> hooks_;
};

}  // namespace lockstep
