#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>

#include "collectives/host_values.h"
#include "collectives/sparse/cost_model.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "python/src/backend/ordered_gather.h"

namespace lockstep::backend {

// Sums sparse COO tensors over all ranks, and keeps the working memory of each shape for the next call.
class SparseSums {
 public:
  SparseSums(Communicator& communicator, HostValues& values) : communicator_(communicator), values_(values) {}

  // Leaves the tensor coalesced, and the same on all ranks.
  void all_reduce(const at::Tensor& tensor, bool average);

 private:
  struct Entries {
    at::Tensor ids;     // Indices in row-major order over the sparse dimensions.
    at::Tensor values;  // [entries, width]
  };

  struct Table {
    TableShape shape;
    UnionEstimator estimator;
    std::unique_ptr<RowMerger> merger;
    std::unique_ptr<SparseAllReduce> all_reduce;
  };

  void require_agreement(const at::Tensor& tensor);
  Entries sum_as_rows(const Entries& mine, std::int64_t rows);
  std::optional<Entries> sum_in_order(const Entries& mine, Table& table);
  Entries sum_then_order(const Entries& mine, Table& table);
  Entries sum_by_gathering(const Entries& mine, std::int64_t rows);
  Table& table_for(TableShape shape);

  Communicator& communicator_;
  HostValues& values_;
  OrderedGather ordered_{communicator_, values_};
  Link link_;  // Measured when first needed.
  std::map<std::pair<std::int64_t, std::int64_t>, Table> tables_;
};

}  // namespace lockstep::backend
