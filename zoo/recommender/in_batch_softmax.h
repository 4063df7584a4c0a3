#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

// The summed cross-entropy with which each query picks its own key, number `first` and onwards, from all keys. The last
// column of `keys` is not part of a key: it is subtracted from that key's scores, and gets no gradient. `key_ids` is
// undefined, or has a 64-bit id for each key: then a query is not compared with other keys of its own key's id.
at::Tensor in_batch_softmax_loss(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                                 std::int64_t first);

}  // namespace lockstep
