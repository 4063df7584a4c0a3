#include "kernels/cuda/queue.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/text.h"

namespace lockstep::gpu {

void check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // Clear it, or the next launch, ours or LibTorch's, would report it again.
  if (result == cudaErrorMemoryAllocation) throw std::bad_alloc{};
  throw std::runtime_error{
      text("CUDA could not ", doing, ": ", cudaGetErrorString(result), " (", cudaGetErrorName(result), ")")};
}

Queue::Queue(int card, std::shared_ptr<CUstream_st> on, MemoryMeter counted_by)
    : stream(std::move(on)), meter(std::move(counted_by)) {
  int pools = 0;
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, card), "describe the card");
  check(cudaDeviceGetAttribute(&pools, cudaDevAttrMemoryPoolsSupported, card), "describe the card");
  has_memory_pools = pools != 0;
}

void Scratch::grow(std::size_t bytes, std::size_t kept) {
  bytes += bytes / 2;
  Buffer larger;
  if (queue_.has_memory_pools) {
    void* data = nullptr;
    check(cudaMallocAsync(&data, bytes, queue_.stream.get()), "allocate memory");
    larger = Buffer{data, bytes, [stream = queue_.stream](std::byte* owned) { cudaFreeAsync(owned, stream.get()); }};
  } else {
    larger = allocate(bytes);
  }
  copy(queue_, larger.data(), buffer_.data(), kept);
  buffer_ = queue_.meter.count(std::move(larger));
}

Buffer allocate(std::size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, std::max<std::size_t>(bytes, 1)), "allocate memory");
  return Buffer{data, bytes, [](std::byte* owned) { cudaFree(owned); }};
}

void copy(const Queue& queue, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0 || to == from) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue.stream.get()), "copy memory");
}

void zero(const Queue& queue, void* data, std::size_t bytes) {
  if (bytes != 0) check(cudaMemsetAsync(data, 0, bytes, queue.stream.get()), "clear memory");
}

}  // namespace lockstep::gpu
