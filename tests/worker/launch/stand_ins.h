#pragma once

#include "base/log.h"
#include "base/text.h"
#include "worker/launch/gpus.h"

namespace lockstep {

// Cards that are really the CPU.
class StandInGpus final : public Gpus {
 public:
  explicit StandInGpus(int count, int major = 9) : count_(count), major_(major) {}

  [[nodiscard]] std::vector<GpuInfo> visible() const override {
    std::vector<GpuInfo> cards;
    cards.reserve(count_);
    for (int card = 0; card < count_; ++card) cards.push_back({"Stand-in", text("GPU-", card), "none", major_});
    return cards;
  }

  void require_supported(const GpuInfo& gpu) const override {
    if (gpu.major < 7) throw InputError{text(gpu.name, " is too old")};
  }

  [[nodiscard]] std::unique_ptr<Device> open(int /*gpu*/) const override { return make_cpu_device(); }

 private:
  int count_;
  int major_;
};

class RecordedLog final : public Log {
 public:
  void write(Severity /*severity*/, std::string_view message) override { lines += text(message, '\n'); }

  std::string lines;
};

}  // namespace lockstep
