#pragma once

#include <ATen/core/Tensor.h>

#include "collectives/sparse/coo_all_reduce.h"

namespace lockstep::backend {

// Sums sparse COO tensors over all ranks.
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

  void require_agreement(const at::Tensor& tensor);
  Entries sum_as_rows(const Entries& mine, std::int64_t rows);
  Entries sum_by_gathering(const Entries& mine, std::int64_t rows);

  Communicator& communicator_;
  HostValues& values_;
  CooAllReduce floats_{communicator_, values_};
};

}  // namespace lockstep::backend
