#pragma once

#include "kernels/device.h"

namespace lockstep {

// Forwards to the CPU. A test's device derives from it and overrides one thing.
class ForwardingDevice : public Device {
 public:
  [[nodiscard]] bool is_host() const override { return cpu_->is_host(); }
  [[nodiscard]] std::string name() const override { return "a test's device"; }
  [[nodiscard]] void* stream() const override { return cpu_->stream(); }
  void use_on_this_thread() override { cpu_->use_on_this_thread(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return cpu_->allocate(bytes); }
  [[nodiscard]] Buffer allocate_host(std::size_t bytes) override { return cpu_->allocate_host(bytes); }
  void copy(void* to, const void* from, std::size_t bytes) override { cpu_->copy(to, from, bytes); }
  void zero(void* data, std::size_t bytes) override { cpu_->zero(data, bytes); }
  [[nodiscard]] std::unique_ptr<Event> make_event() override { return cpu_->make_event(); }
  void record(Event& event) override { cpu_->record(event); }
  void wait_for(const Event& event) override { cpu_->wait_for(event); }
  [[nodiscard]] bool idle() override { return cpu_->idle(); }
  void synchronize() override { cpu_->synchronize(); }
  DenseKernels& dense() override { return cpu_->dense(); }
  RowKernels& rows() override { return cpu_->rows(); }
  UpdateKernels& updates() override { return cpu_->updates(); }

 private:
  std::unique_ptr<Device> cpu_ = make_cpu_device();
};

}  // namespace lockstep
