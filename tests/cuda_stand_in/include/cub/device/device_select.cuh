// A stand-in for CUB's selection.
#pragma once

#include <cuda_runtime.h>

namespace cub::DeviceSelect {

template <class Items, class Flag, class Item, class Count>
cudaError_t Flagged(void* workspace, std::size_t& bytes, Items items, const Flag* flags, Item* selected, Count* found,
                    std::int64_t count, cudaStream_t /*stream*/) {
  bytes = 1;
  if (workspace == nullptr) return cudaSuccess;
  *found = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (flags[i]) selected[(*found)++] = items[i];
  }
  return cudaSuccess;
}

}  // namespace cub::DeviceSelect
