// A stand-in for CUB's radix sort: stable, and blind to the bits outside the range given.
#pragma once

#include <cuda_runtime.h>

#include <map>

namespace cub::DeviceRadixSort {

template <class Key, class Value>
cudaError_t SortPairs(void* workspace, std::size_t& bytes, const Key* keys, Key* sorted_keys, const Value* values,
                      Value* sorted_values, std::size_t count, int begin_bit, int end_bit, cudaStream_t /*stream*/) {
  bytes = 1;
  if (workspace == nullptr) return cudaSuccess;
  const int above = static_cast<int>(8 * sizeof(Key)) - end_bit;
  std::multimap<Key, std::size_t> order;
  for (std::size_t i = 0; i < count; ++i) order.emplace(keys[i] << above >> (above + begin_bit), i);
  for (const auto& entry : order) {
    *sorted_keys++ = keys[entry.second];
    *sorted_values++ = values[entry.second];
  }
  return cudaSuccess;
}

}  // namespace cub::DeviceRadixSort
