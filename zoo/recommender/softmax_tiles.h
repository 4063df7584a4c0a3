// The in-batch softmax and both its gradients on a CPU. Autograd would read the whole matrix of scores from main memory
// six times. This computes one tile of scores at a time, turns it into its gradient and uses that while it is in cache.
#pragma once

#include <boost/align/aligned_allocator.hpp>
#include <cstdint>
#include <utility>
#include <vector>

namespace lockstep {

using AlignedFloats = std::vector<float, boost::alignment::aligned_allocator<float, 64>>;

// The keys, in the layouts that the products read.
struct SoftmaxKeys {
  static constexpr std::int64_t kPanel = 64;  // The keys that are scored together.

  // A row of `keys` is a vector of `vector_width` floats and its correction. `key_ids` may be null.
  SoftmaxKeys(const float* keys, std::int64_t count, std::int64_t vector_width, const std::int64_t* key_ids);

  std::int64_t width;
  std::int64_t padded_width;
  std::int64_t padded_count;
  AlignedFloats vectors;  // A row for each key.
  AlignedFloats panels;   // Each panel's transpose, and then its corrections.
  const std::int64_t* ids;
  std::vector<std::pair<std::int64_t, std::int64_t>> by_id;  // Sorted, so that masking costs one store for each hit.
};

struct SoftmaxQueries {
  const float* queries = nullptr;
  std::int64_t count = 0;
  std::int64_t first_target = 0;
  float* losses = nullptr;
  float* of_queries = nullptr;
  float* of_vectors = nullptr;  // Added to, and padded as SoftmaxKeys::vectors is.
};

void softmax_by_tiles(const SoftmaxKeys& keys, const SoftmaxQueries& work);

}  // namespace lockstep
