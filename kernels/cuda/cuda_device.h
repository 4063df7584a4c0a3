// GPUs as Devices. This header needs no CUDA headers. A failed CUDA call throws std::runtime_error.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace lockstep {

struct GpuInfo {
  std::string name;
  std::string uuid;
  std::string pci_bus_id;
  int major = 0;  // The compute capability.
  int minor = 0;
};

// By CUDA's device number. Empty if there is no driver or no GPU.
std::vector<GpuInfo> visible_gpus();

// Why a driver that is installed shows no GPU: it is too old, say. Empty if it works, or if there is none.
std::string driver_fault();

// Throws an InputError with the remedy if this build has no code that the GPU can run.
void require_supported(const GpuInfo& gpu);
// The same for a list in the form of CMAKE_CUDA_ARCHITECTURES, such as "80-real;90".
void require_supported(const GpuInfo& gpu, std::string_view architectures);

// Owns a non-blocking stream of the highest priority, so that communication overtakes the compute queued beside it.
// Both forms select the GPU on the calling thread.
std::unique_ptr<Device> make_cuda_device(int gpu);

// Queues on a cudaStream_t that outlives the device, such as LibTorch's. Null is the default stream.
std::unique_ptr<Device> make_cuda_device(int gpu, void* borrowed_stream);

}  // namespace lockstep
