#pragma once

#include "base/text.h"
#include "worker/hardware/gpus.h"

namespace lockstep {

// GPUs that are really the CPU.
class StandInGpus final : public Gpus {
 public:
  explicit StandInGpus(int count, int major = 9, std::string driver_fault = "")
      : count_(count), major_(major), driver_fault_(std::move(driver_fault)) {}

  [[nodiscard]] std::vector<GpuInfo> visible() const override {
    std::vector<GpuInfo> cards;
    cards.reserve(count_);
    for (int card = 0; card < count_; ++card) cards.push_back({"Stand-in", text("GPU-", card), "none", major_});
    return cards;
  }

  [[nodiscard]] std::string driver_fault() const override { return driver_fault_; }

  void require_supported(const GpuInfo& gpu) const override {
    if (gpu.major < 7) throw InputError{text(gpu.name, " is too old")};
  }

  [[nodiscard]] std::unique_ptr<Device> open(int /*gpu*/) const override { return make_cpu_device(); }

 private:
  int count_;
  int major_;
  std::string driver_fault_;
};

}  // namespace lockstep
