#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "built_architectures.h"
#include "kernels/cuda/queue.h"

namespace lockstep {
namespace {

using gpu::check;

// As nvidia-smi and CUDA_VISIBLE_DEVICES spell it.
std::string spelled(const cudaUUID_t& uuid) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string spelling = "GPU";
  for (int at = 0; at < 16; ++at) {
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) spelling += '-';
    const auto byte = static_cast<unsigned char>(uuid.bytes[at]);
    spelling += {kDigits[byte >> 4], kDigits[byte & 15]};
  }
  return spelling;
}

GpuInfo describe(int card) {
  cudaDeviceProp properties{};
  std::array<char, 32> bus{};
  check(cudaGetDeviceProperties(&properties, card), "describe the card");
  check(cudaDeviceGetPCIBusId(bus.data(), static_cast<int>(bus.size()), card), "describe the card");
  return {properties.name, spelled(properties.uuid), bus.data(), properties.major, properties.minor};
}

void select(int card) { check(cudaSetDevice(card), "select the card"); }

class CudaEvent final : public Event {
 public:
  CudaEvent() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
    event_.reset(event);
  }

  static cudaEvent_t of(const Event& event) { return dynamic_cast<const CudaEvent&>(event).event_.get(); }

 private:
  std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> event_{nullptr, cudaEventDestroy};
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int card, std::shared_ptr<CUstream_st> stream) : card_(card), queue_(card, std::move(stream), meter()) {}

  [[nodiscard]] bool is_host() const override { return false; }
  [[nodiscard]] std::string name() const override { return describe(card_).name; }
  [[nodiscard]] void* stream() const override { return queue_.stream.get(); }
  void use_on_this_thread() override { select(card_); }

  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return meter().count(gpu::allocate(bytes)); }

  [[nodiscard]] Buffer allocate_host(std::size_t bytes) override {
    void* data = nullptr;
    check(cudaMallocHost(&data, std::max<std::size_t>(bytes, 1)), "pin host memory");
    return Buffer{data, bytes, [](std::byte* owned) { cudaFreeHost(owned); }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override { gpu::copy(queue_, to, from, bytes); }
  void zero(void* data, std::size_t bytes) override { gpu::zero(queue_, data, bytes); }

  [[nodiscard]] std::unique_ptr<Event> make_event() override { return std::make_unique<CudaEvent>(); }

  void record(Event& event) override {
    check(cudaEventRecord(CudaEvent::of(event), queue_.stream.get()), "record an event");
  }

  void wait_for(const Event& event) override {
    check(cudaStreamWaitEvent(queue_.stream.get(), CudaEvent::of(event), 0), "wait for an event");
  }

  [[nodiscard]] bool idle() override {
    const cudaError_t state = cudaStreamQuery(queue_.stream.get());
    if (state == cudaErrorNotReady) {
      cudaGetLastError();  // Clear it, or LibTorch would take it for the failure of its next launch.
      return false;
    }
    check(state, "finish the queued work");
    return true;
  }

  void synchronize() override { check(cudaStreamSynchronize(queue_.stream.get()), "finish the queued work"); }

  // A call that queues nothing returns only sticky errors, which have corrupted the context.
  [[nodiscard]] std::string fault() override {
    const cudaError_t state = cudaStreamQuery(queue_.stream.get());
    cudaGetLastError();
    return state == cudaSuccess || state == cudaErrorNotReady ? "" : cudaGetErrorString(state);
  }

  DenseKernels& dense() override { return *dense_; }
  RowKernels& rows() override { return *rows_; }
  UpdateKernels& updates() override { return *updates_; }

 private:
  int card_;
  gpu::Queue queue_;
  std::unique_ptr<DenseKernels> dense_ = gpu::make_dense_kernels(queue_);
  std::unique_ptr<RowKernels> rows_ = gpu::make_row_kernels(queue_);
  std::unique_ptr<UpdateKernels> updates_ = gpu::make_update_kernels(queue_);
};

}  // namespace

std::vector<GpuInfo> visible_gpus() {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  std::vector<GpuInfo> gpus;
  gpus.reserve(static_cast<std::size_t>(count));
  for (int card = 0; card < count; ++card) gpus.push_back(describe(card));
  return gpus;
}

std::string driver_fault() {
  int count = 0;
  int driver = 0;  // Stays 0 without a driver, which cudaGetDeviceCount reports as a driver that is too old.
  const cudaError_t error = cudaGetDeviceCount(&count);
  cudaDriverGetVersion(&driver);
  cudaGetLastError();
  if (driver == 0 || error == cudaSuccess || error == cudaErrorNoDevice || error == cudaErrorStubLibrary) return {};
  if (error != cudaErrorInsufficientDriver) return cudaGetErrorString(error);
  return text("it serves CUDA ", driver / 1000, '.', driver % 1000 / 10, ", and this build needs ",
              CUDART_VERSION / 1000);
}

void require_supported(const GpuInfo& gpu) { require_supported(gpu, LOCKSTEP_CUDA_ARCHITECTURES); }

std::unique_ptr<Device> make_cuda_device(int gpu) {
  select(gpu);
  int lowest = 0;
  int highest = 0;
  cudaStream_t stream = nullptr;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "describe the card");
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest), "make a stream");
  std::shared_ptr<CUstream_st> owned{stream, cudaStreamDestroy};
  return std::make_unique<CudaDevice>(gpu, std::move(owned));
}

std::unique_ptr<Device> make_cuda_device(int gpu, void* borrowed_stream) {
  select(gpu);
  std::shared_ptr<CUstream_st> borrowed{static_cast<cudaStream_t>(borrowed_stream), [](cudaStream_t) {}};
  return std::make_unique<CudaDevice>(gpu, std::move(borrowed));
}

}  // namespace lockstep
