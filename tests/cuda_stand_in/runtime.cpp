// The stand-in's three GPUs. Each has one multiprocessor, its memory is the host's, and its calls finish at once.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace {

template <class T>
cudaError_t answer(T* to, T value) {
  *to = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): CUDA's names are not in this project's style.
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 3); }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaSetDevice(int card) { return card < 3 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return answer(value, 1); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {.name = "CUDA stand-in", .major = 9};
  std::iota(std::begin(properties->uuid.bytes), std::end(properties->uuid.bytes), '\xe0');
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int) {
  std::snprintf(id, static_cast<std::size_t>(length), "0000:01:00.0");
  return cudaSuccess;
}

// Fill new memory with rubbish, so that a missing clear shows.
cudaError_t cudaMalloc(void** data, std::size_t bytes) {
  if (bytes > std::size_t{1} << 30 || posix_memalign(data, 256, bytes) != 0) return cudaErrorMemoryAllocation;
  return cudaMemsetAsync(*data, 0xa5, bytes, nullptr);
}

cudaError_t cudaFree(void* data) {
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** data, std::size_t bytes, cudaStream_t) { return cudaMalloc(data, bytes); }
cudaError_t cudaMallocHost(void** data, std::size_t bytes) { return cudaMalloc(data, bytes); }
cudaError_t cudaFreeAsync(void* data, cudaStream_t) { return cudaFree(data); }
cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, std::size_t bytes, cudaStream_t) {
  std::memset(data, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int*, int* highest) { return answer(highest, -1); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return answer(stream, {}); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return answer(event, {}); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t) { return "stand-in"; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchTimeout ? "threads are stuck at a barrier" : "refused";
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
