// Every kernel strides over its work with 64-bit indices, so its grid depends on the GPU and not on the data. That is
// also what lets a count stay in device memory: the host needs only an upper bound.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "kernels/cuda/queue.h"

namespace lockstep::gpu {

inline constexpr unsigned kWarp = 32;
inline constexpr unsigned kBlock = 256;
inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ inline std::size_t thread_index() { return std::size_t{blockIdx.x} * kBlock + threadIdx.x; }
__device__ inline std::size_t thread_count() { return std::size_t{gridDim.x} * kBlock; }
__device__ inline std::size_t warp_index() { return thread_index() / kWarp; }
__device__ inline std::size_t warp_count() { return thread_count() / kWarp; }
__device__ inline unsigned lane_index() { return threadIdx.x % kWarp; }

template <class T>
__device__ T sum_into_first_lane(T value) {
  for (unsigned half = kWarp / 2; half > 0; half /= 2) value += __shfl_down_sync(kWholeWarp, value, half);
  return value;
}

// CUDA's 64-bit atomics take unsigned long long, which neither of the fixed-width types is.
template <class Integer>
__device__ void add_atomically(Integer* into, std::uint64_t value) {
  static_assert(sizeof(Integer) == sizeof(unsigned long long));
  atomicAdd(reinterpret_cast<unsigned long long*>(into), static_cast<unsigned long long>(value));
}

// Starts up to `threads` threads, in whole blocks. With none to start it does nothing.
template <class... Parameters, class... Arguments>
void launch(const Queue& queue, void (*kernel)(Parameters...), std::size_t threads, Arguments... arguments) {
  if (threads == 0) return;
  constexpr std::size_t kBlocksPerMultiprocessor = 32;
  const auto blocks = static_cast<unsigned>(
      std::min((threads + kBlock - 1) / kBlock, kBlocksPerMultiprocessor * queue.multiprocessors));
  const cudaLaunchConfig_t config{.gridDim = {blocks}, .blockDim = {kBlock}, .stream = queue.stream.get()};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "start a kernel");
}

}  // namespace lockstep::gpu
