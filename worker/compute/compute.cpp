#include "worker/compute/compute.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/autocast_mode.h>
#include <torch/version.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/text.h"

namespace lockstep {
namespace {

class CpuCompute final : public Compute {
 public:
  explicit CpuCompute(HostMemory& memory) : memory_(memory) {}

  [[nodiscard]] c10::Device device() const override { return c10::kCPU; }
  Device& kernels() override { return *kernels_; }

  [[nodiscard]] bool has_hardware_for(Precision precision) const override {
#ifdef __x86_64__
    if (precision == Precision::kBf16) return __builtin_cpu_supports("avx512bf16") != 0;
    if (precision == Precision::kFp16) return __builtin_cpu_supports("avx512fp16") != 0;
#endif
    return precision == Precision::kFp32;
  }

  void seed(std::uint64_t seed, RnnDropout /*rnn_dropout*/) override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    const std::scoped_lock lock{generator.mutex()};
    generator.set_current_seed(seed);
  }

  Batch pin(Batch batch) override { return batch; }
  Batch upload(Batch batch) override { return batch; }

  [[nodiscard]] bool has_graphs() const override { return false; }
  std::unique_ptr<Graph> record(const std::function<void()>& /*pass*/) override { return nullptr; }

  void charge(std::int64_t bytes) override { memory_.charge(bytes); }
  void expect_release(bool soon) override { memory_.expect_release(soon); }
  [[nodiscard]] MemoryUse memory() const override { return memory_.use(); }
  void release_cache() override {}  // LibTorch has no cache on the CPU.

 private:
  HostMemory& memory_;
  std::unique_ptr<Device> kernels_ = make_cpu_device();
};

}  // namespace

void apply_process_settings(const Settings& settings) {
  at::set_num_threads(static_cast<int>(std::max<std::int64_t>(1, settings.threads)));
  at::Context& context = at::globalContext();
  if (settings.exact) {
    context.setDeterministicAlgorithms(true, /*warn_only=*/false);
    context.setDeterministicCuDNN(true);
    // Otherwise LibTorch fills every new tensor, which only helps code that reads uninitialized memory.
    context.setDeterministicFillUninitializedMemory(false);
  }
  if (settings.tf32 || settings.tf32_is_named) {
    context.setFloat32MatmulPrecision("highest");  // LibTorch refuses a mixture of this switch and the next.
    context.setAllowTF32CuBLAS(settings.tf32);
    context.setAllowTF32CuDNN(settings.tf32);
  }
  if (settings.cudnn_autotune || settings.cudnn_autotune_is_named) context.setBenchmarkCuDNN(settings.cudnn_autotune);
}

std::unique_ptr<Compute> make_cpu_compute(const Settings& settings, HostMemory& memory) {
  apply_process_settings(settings);
  return std::make_unique<CpuCompute>(memory);
}

Autocast::Autocast(c10::DeviceType device, Precision precision) {
  if (precision == Precision::kFp32) return;
  at::autocast::set_autocast_dtype(device, precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(device, true);
  enabled_on_ = device;
}

Autocast::~Autocast() {
  if (!enabled_on_) return;
  at::autocast::set_autocast_enabled(*enabled_on_, false);
  at::autocast::clear_cache();  // The cache holds casts of weights that are about to change.
}

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return true;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  // LibTorch's own CPU allocator, CUDA, cuDNN and cuBLAS have no exception type for running out of memory.
  const std::string message = message_of(error);
  constexpr std::array kSigns{"can't allocate memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED",
                              "_ALLOCATION_FAILED"};
  const auto says = [&](const char* sign) { return message.find(sign) != std::string::npos; };
  // LibTorch skips each cuDNN plan whose workspace does not fit, and then reports the same error as if none existed.
  if (says("was unable to find an engine") && at::accelerator::deviceCount() > 0) {
    return at::accelerator::getDeviceStats(at::accelerator::getDeviceIndex()).num_ooms > 0;
  }
  return std::ranges::any_of(kSigns, says);
}

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

std::string hardware_and_build(Compute& compute) {
  const std::string vectors = compute.device().is_cpu() ? text(" (", at::get_cpu_capability(), ")") : "";
  return text(compute.kernels().name(), vectors, ", torch ", TORCH_VERSION);
}

}  // namespace lockstep
