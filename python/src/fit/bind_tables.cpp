#include "python/src/fit/bind_tables.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "base/text.h"
#include "worker/settings/settings.h"
#include "worker/settings/values.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/restore.h"
#include "worker/state/saved_table.h"
#include "worker/state/saved_weights.h"

namespace lockstep {
namespace {

namespace py = pybind11;

// Python sees a ValueError.
template <class Result, class... Arguments>
auto refusing(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    try {
      return function(arguments...);
    } catch (const InputError& error) {
      throw std::invalid_argument{error.what()};
    }
  };
}

// A loader's reply ends with each table's ids and then two more tensors: see pack() in lockstep/_fit_batches.py.
std::shared_ptr<Table> make_table(const std::string& name, std::int64_t width, double bound,
                                  const std::optional<std::string>& optimizer, std::optional<double> lr,
                                  std::size_t tables_after, const std::shared_ptr<SavedTable>& start,
                                  const std::string& copy_of) {
  const auto ids = [tables_after](const Batch& batch) {
    return std::vector{batch.on_host[batch.on_host.size() - 3 - tables_after]};
  };
  Table::Options options{
      .name = name, .width = width, .ids = ids, .bound = bound, .lr = lr, .start = start, .copy_of = copy_of};
  try {
    if (optimizer)
      options.optimizer =
          static_cast<Optimizer>(read_choice(*optimizer, {kOptimizerNames.begin(), kOptimizerNames.end()}));
  } catch (const InputError& error) {
    throw InputError{text("a table's `optimizer` ", error.what())};
  }
  auto table = std::make_shared<Table>(std::move(options));
  table->read_from(start);
  return table;
}

std::pair<at::Tensor, at::Tensor> find_in(const Table& table, const at::Tensor& ids) {
  auto [rows, positions] = table.find(ids);
  return {std::move(rows), std::move(positions)};
}

std::shared_ptr<SavedTable> table_of_tensors(const at::Tensor& ids, const at::Tensor& weights,
                                             const at::Tensor& first_values) {
  return std::make_shared<SavedTable>(ids, weights, first_values);
}

std::vector<at::Tensor> tensors_of_table(const SavedTable& table) {
  std::vector<at::Tensor> blocks{at::empty({0}, at::kLong)};
  table.for_each_block([&](const at::Tensor& ids) { blocks.push_back(ids); });
  const at::Tensor ids = at::cat(blocks);
  return {ids, table.rows(ids), as_tensor(table.first_values().value_or(FirstValues{}))};
}

using SavedTables = std::map<std::string, std::shared_ptr<SavedTable>>;
using Widths = std::map<std::string, std::int64_t>;

SavedTables tables_in(const std::shared_ptr<const Checkpoint>& saved, const Widths& widths, SavedTable::Values values) {
  SavedTables tables;
  for (const auto& [name, width] : widths) {
    const std::shared_ptr<SavedTable>& table = tables[name] = SavedTable::in(saved, name + ".weight", values);
    if (!table || table->width() != width) throw lacks_tensor(*saved, name + ".weight", {0, width});
  }
  return tables;
}

SavedTables open_tables(const std::string& path, const Widths& widths) {
  return tables_in(std::make_shared<const Checkpoint>(open_weights(path)), widths, SavedTable::Values::kUnaveraged);
}

// Changes no tensor unless the checkpoint has them all, and the tables.
SavedTables load_checkpoint_into(const std::string& path, const std::map<std::string, at::Tensor>& tensors,
                                 const Widths& widths) {
  const auto checkpoint = std::make_shared<const Checkpoint>(open_checkpoint(path));
  SavedTables tables = tables_in(checkpoint, widths, SavedTable::Values::kAsEvaluated);
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const auto& [name, tensor] : tensors) {
    if (!copies.emplace_back(tensor, saved_weights(*checkpoint, name, tensor.sizes())).second.defined())
      throw lacks_tensor(*checkpoint, name, tensor.sizes());
  }
  for (const auto& [tensor, saved] : copies) tensor.detach().copy_(saved);
  return tables;
}

}  // namespace

void bind_tables(py::module_& module) {
  py::class_<SavedTable, std::shared_ptr<SavedTable>>(module, "SavedTable")
      .def(py::init(refusing(table_of_tensors)))
      .def("__len__", &SavedTable::size)
      .def("tensors", &tensors_of_table);
  py::class_<Table, std::shared_ptr<Table>>(module, "Table")
      .def(py::init(refusing(make_table)))
      .def("find", refusing(find_in));
  module.def("open_tables", refusing(open_tables), py::call_guard<py::gil_scoped_release>());
  module.def("load_checkpoint_into", refusing(load_checkpoint_into), py::call_guard<py::gil_scoped_release>());
}

}  // namespace lockstep
