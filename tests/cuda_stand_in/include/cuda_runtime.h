// A stand-in for CUDA C++, with which the host compiler builds our kernels and the CPU runs them, a block at a time. It
// checks their indices, barriers and shuffles. It says nothing of nvcc, of races or of a GPU's arithmetic.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <functional>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#undef __global__
#undef __device__
#undef __shared__
#define __global__
#define __device__
#define __shared__ static

inline uint3 threadIdx, blockIdx;
inline dim3 gridDim;

namespace lockstep::cuda_stand_in {

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);
int grids_run();
void meet_block();
std::uint64_t read_lane(std::uint64_t mine, unsigned lane);

}  // namespace lockstep::cuda_stand_in

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  return lockstep::cuda_stand_in::run_grid(*config, [&] { kernel(arguments...); });
}

inline void __syncthreads() { lockstep::cuda_stand_in::meet_block(); }

template <class T>
T __shfl_sync(unsigned /*whole_warp*/, T value, unsigned lane) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = lockstep::cuda_stand_in::read_lane(bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_down_sync(unsigned whole_warp, T value, unsigned by) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(whole_warp, value, lane + by < 32 ? lane + by : lane);
}
// NOLINTEND(bugprone-reserved-identifier)

template <class T>
void atomicAdd(T* into, T value) {
  *into += value;
}

inline void atomicOr(unsigned* into, unsigned value) { *into |= value; }
