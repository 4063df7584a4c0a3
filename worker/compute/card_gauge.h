#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "coordinator/status/findings.h"

namespace lockstep {

// A GPU's utilisation and memory, as nvidia-smi shows them. NVML comes with the driver, so it is loaded at run time. A
// query can take milliseconds, so a background thread makes it.
class CardGauge {
 public:
  explicit CardGauge(const std::string& pci_bus_id, const std::string& library = "libnvidia-ml.so.1");
  ~CardGauge();

  // The mean utilisation since the last call. Empty if NVML is missing or has no answer, as for a MIG instance.
  std::optional<status::CardUse> read();

 private:
  class Nvml;

  void sample();

  std::unique_ptr<Nvml> nvml_;
  void* card_ = nullptr;
  std::mutex mutex_;
  std::optional<status::CardUse> use_;
  int samples_ = 0;
  std::jthread thread_;
};

std::string pci_bus_id_of(int gpu);  // NVML's indices ignore CUDA_VISIBLE_DEVICES. Empty if it is unknown.

}  // namespace lockstep
