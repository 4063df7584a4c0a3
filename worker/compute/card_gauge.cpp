#include "worker/compute/card_gauge.h"

#include <dlfcn.h>

#include <array>
#include <condition_variable>

#ifdef LOCKSTEP_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kPeriod{250};  // The driver averages over 1/6 s to 1 s, depending on the GPU.

// nvmlUtilization_t and nvmlMemory_t. Their header is not among those that come with torch.
struct Utilisation {
  unsigned gpu = 0;
  unsigned memory = 0;
};
struct Memory {
  unsigned long long total = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

struct CloseLibrary {
  void operator()(void* library) const noexcept { ::dlclose(library); }
};

}  // namespace

class CardGauge::Nvml {
 public:
  // The library stays mapped, since CUDA and NCCL may hold it too.
  explicit Nvml(const std::string& library) : library_(::dlopen(library.c_str(), RTLD_NOW | RTLD_NODELETE)) {
    started_ = call("nvmlInit_v2");
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (started_) call("nvmlShutdown");
  }

  // Returns whether the call succeeded.
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) {
    void* const function = library_ ? ::dlsym(library_.get(), name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  std::unique_ptr<void, CloseLibrary> library_;
  bool started_ = false;
};

CardGauge::CardGauge(const std::string& pci_bus_id, const std::string& library)
    : nvml_(std::make_unique<Nvml>(library)) {
  if (!nvml_->call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &card_)) return;
  sample();
  thread_ = std::jthread{[this](const std::stop_token& stop) {
    std::mutex unshared;
    std::unique_lock lock{unshared};
    std::condition_variable_any pause;
    while (!pause.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); })) sample();
  }};
}

CardGauge::~CardGauge() = default;

std::optional<status::CardUse> CardGauge::read() {
  const std::scoped_lock lock{mutex_};
  samples_ = 0;
  return use_;
}

void CardGauge::sample() {
  Utilisation utilisation;
  Memory memory;
  const bool ok = nvml_->call("nvmlDeviceGetUtilizationRates", card_, &utilisation) &&
                  nvml_->call("nvmlDeviceGetMemoryInfo", card_, &memory);
  const std::scoped_lock lock{mutex_};
  if (!ok) {
    use_.reset();
    samples_ = 0;
    return;
  }
  const double sum = (use_ ? use_->utilisation * samples_ : 0) + (utilisation.gpu / 100.0);
  use_ = {.utilisation = sum / ++samples_, .memory_used_bytes = memory.used, .memory_total_bytes = memory.total};
}

std::string pci_bus_id_of([[maybe_unused]] int gpu) {
#ifdef LOCKSTEP_WITH_CUDA
  std::array<char, 32> id{};
  if (cudaDeviceGetPCIBusId(id.data(), static_cast<int>(id.size()), gpu) == cudaSuccess) return id.data();
#endif
  return "";
}

}  // namespace lockstep
