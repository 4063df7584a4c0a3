#pragma once

#include <memory>
#include <optional>
#include <string>

#include "coordinator/status/findings.h"

namespace lockstep {

// How busy and how full a card is, as nvidia-smi shows it. NVML comes with the driver, so it is loaded at run time; and
// a query can take milliseconds, so a thread of its own asks.
class CardGauge {
 public:
  explicit CardGauge(const std::string& pci_bus_id, const std::string& library = "libnvidia-ml.so.1");
  ~CardGauge();

  // The mean utilisation since the last call. None if NVML is missing or does not tell, as for a part of a MIG card.
  std::optional<status::CardUse> read();

 private:
  class Sampler;
  std::unique_ptr<Sampler> sampler_;
};

std::string pci_bus_id_of(int gpu);  // NVML's own numbers ignore CUDA_VISIBLE_DEVICES. Empty if it is unknown.

}  // namespace lockstep
