// What the CUDA device and its kernels share.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "kernels/device.h"
#include "kernels/memory_meter.h"

namespace lockstep::gpu {

// Throws std::bad_alloc for a lack of memory, and std::runtime_error for the rest.
void check(cudaError_t result, const char* doing);

struct Queue {
  Queue(int card, std::shared_ptr<CUstream_st> on, MemoryMeter counted_by = {});

  std::shared_ptr<CUstream_st> stream;
  MemoryMeter meter;
  int multiprocessors = 0;
  bool has_memory_pools = false;
};

// Device memory that only grows. It is allocated and freed in stream order where the GPU supports that, since
// cudaFree() waits for all streams, and so for any collective in flight.
class Scratch {
 public:
  explicit Scratch(Queue queue) : queue_(std::move(queue)) {}

  // Reserves `count` elements, of which the first `kept` keep their values.
  template <class T>
  T* reserve(std::size_t count, std::size_t kept = 0) {
    if (count * sizeof(T) > buffer_.size()) grow(count * sizeof(T), kept * sizeof(T));
    return buffer_.as<T>();
  }

  template <class T>
  [[nodiscard]] T* as() const {
    return buffer_.as<T>();
  }

 private:
  void grow(std::size_t bytes, std::size_t kept);

  Queue queue_;
  Buffer buffer_;
};

Buffer allocate(std::size_t bytes);
void copy(const Queue& queue, void* to, const void* from, std::size_t bytes);
void zero(const Queue& queue, void* data, std::size_t bytes);

std::unique_ptr<DenseKernels> make_dense_kernels(const Queue& queue);
std::unique_ptr<RowKernels> make_row_kernels(const Queue& queue);
std::unique_ptr<UpdateKernels> make_update_kernels(const Queue& queue);

}  // namespace lockstep::gpu
