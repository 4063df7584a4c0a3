#include "worker/hardware/gpus.h"

#include "collectives/nccl/nccl_communicator.h"

namespace lockstep {

#ifdef LOCKSTEP_WITH_CUDA

namespace {

class SystemGpus final : public Gpus {
 public:
  [[nodiscard]] std::vector<GpuInfo> visible() const override { return visible_gpus(); }
  [[nodiscard]] std::string driver_fault() const override { return lockstep::driver_fault(); }
  void require_supported(const GpuInfo& gpu) const override { lockstep::require_supported(gpu); }
  [[nodiscard]] std::unique_ptr<Device> open(int gpu) const override { return make_cuda_device(gpu); }
};

}  // namespace

std::unique_ptr<Communicator> connect_gpus(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience) {
  return connect_nccl(bootstrap, std::move(device), patience);
}

#else

namespace {

[[noreturn]] void refuse_cuda() {
  throw InputError{"this build has no CUDA. Use --device cpu, or build it with CUDA."};
}

class SystemGpus final : public Gpus {
 public:
  [[nodiscard]] std::vector<GpuInfo> visible() const override { return {}; }
  void require_supported(const GpuInfo& /*gpu*/) const override { refuse_cuda(); }
  [[nodiscard]] std::unique_ptr<Device> open(int /*gpu*/) const override { refuse_cuda(); }
};

}  // namespace

std::unique_ptr<Communicator> connect_gpus(Bootstrap& /*bootstrap*/, std::unique_ptr<Device> /*device*/,
                                           Patience /*patience*/) {
  refuse_cuda();
}

#endif

std::unique_ptr<Gpus> system_gpus() { return std::make_unique<SystemGpus>(); }

}  // namespace lockstep
