#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "kernels/cuda/cuda_device.h"

namespace lockstep {

// The GPUs that this process sees. Tests supply their own.
class Gpus {
 public:
  virtual ~Gpus() = default;

  [[nodiscard]] virtual std::vector<GpuInfo> visible() const = 0;
  [[nodiscard]] virtual std::string driver_fault() const { return {}; }  // The driver's error, if that hides the GPUs.
  virtual void require_supported(const GpuInfo& gpu) const = 0;          // Throws InputError.
  [[nodiscard]] virtual std::unique_ptr<Device> open(int gpu) const = 0;
};

std::unique_ptr<Gpus> system_gpus();  // A build without CUDA sees none.

// Connects the ranks' GPUs over NCCL. Collective.
std::unique_ptr<Communicator> connect_gpus(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience);

}  // namespace lockstep
