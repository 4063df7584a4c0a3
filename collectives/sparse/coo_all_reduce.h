#pragma once

#include <map>
#include <optional>

#include "collectives/sparse/cost_model.h"
#include "collectives/sparse/ordered_gather.h"
#include "collectives/sparse/sparse_all_reduce.h"

namespace lockstep {

// Sums float rows in coordinate form over all ranks. Unlike with SparseAllReduce, ids may repeat, and the table's shape
// may change from call to call. The working memory of each shape is kept for its next call.
class CooAllReduce {
 public:
  using Allocate = std::function<RowSpan(std::int64_t rows)>;

  CooAllReduce(Communicator& communicator, HostValues& values)
      : communicator_(communicator), ordered_(communicator, values) {}

  // If all-gather among CPUs is the best scheme, this writes the sums in order of id into memory from `allocate`, and
  // returns nothing. Otherwise it returns them in any order, valid until the next call, with their count as capacity.
  std::optional<Rows> operator()(TableShape shape, std::span<const std::int64_t> ids, const float* values,
                                 const Allocate& allocate);

 private:
  struct Table {
    UnionEstimator estimator;
    std::unique_ptr<RowMerger> merger;
    std::unique_ptr<SparseAllReduce> all_reduce;
  };

  Table& table_for(TableShape shape);

  Communicator& communicator_;
  OrderedGather ordered_;
  Link link_;  // Measured when first needed.
  std::map<std::pair<std::int64_t, std::int64_t>, Table> tables_;
};

}  // namespace lockstep
