#include <cstring>
#include <fstream>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/device.h"

namespace lockstep {
namespace {

class CpuDevice final : public Device {
 public:
  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] void* stream() const override { return nullptr; }
  void use_on_this_thread() override {}

  [[nodiscard]] std::string name() const override {
    std::ifstream info{"/proc/cpuinfo"};
    for (std::string line; std::getline(info, line);) {
      const std::size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
    }
    return "CPU";
  }

  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return meter().count(allocate_on_cpu(bytes)); }
  [[nodiscard]] Buffer allocate_host(std::size_t bytes) override { return allocate(bytes); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes != 0) std::memmove(to, from, bytes);
  }

  void zero(void* data, std::size_t bytes) override {
    if (bytes != 0) std::memset(data, 0, bytes);
  }

  [[nodiscard]] std::unique_ptr<Event> make_event() override { return std::make_unique<Event>(); }
  void record(Event& /*event*/) override {}
  void wait_for(const Event& /*event*/) override {}
  [[nodiscard]] bool idle() override { return true; }
  void synchronize() override {}

  DenseKernels& dense() override { return *dense_; }
  RowKernels& rows() override { return *rows_; }
  UpdateKernels& updates() override { return *updates_; }

 private:
  std::unique_ptr<DenseKernels> dense_ = make_cpu_dense_kernels();
  std::unique_ptr<RowKernels> rows_ = make_cpu_row_kernels(meter());
  std::unique_ptr<UpdateKernels> updates_ = make_cpu_update_kernels();
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace lockstep
