#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep {

// The summed softmax cross-entropy of each query against all keys, where query i's target is key `first + i`. The last
// column of `keys` is a correction that is subtracted from that key's scores and gets no gradient. If `key_ids` is
// defined, it has a 64-bit id for each key, and other keys with the target's id (accidental hits) are masked.
at::Tensor in_batch_softmax_loss(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                                 std::int64_t first);

}  // namespace lockstep
