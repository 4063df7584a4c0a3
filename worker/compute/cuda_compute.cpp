#include <ATen/Context.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "kernels/cuda/cuda_device.h"
#include "worker/compute/compute.h"

namespace lockstep {
namespace {

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, gpu));
  return properties;
}

constexpr auto kAllPools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

std::int64_t limit_with_headroom(c10::DeviceIndex gpu, std::uint64_t asked) {
  const c10::cuda::CUDAGuard on_card{gpu};
  c10::cuda::CUDACachingAllocator::emptyCache();
  std::size_t free = 0;
  std::size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  const std::uint64_t held = c10::cuda::CUDACachingAllocator::getDeviceStats(gpu).reserved_bytes[kAllPools].current;
  return static_cast<std::int64_t>(card_memory_limit(asked, held, free));
}

// Records on the current stream, which must not be the default one.
class CudaGraph final : public Graph {
 public:
  explicit CudaGraph(const std::function<void()>& pass) {
    c10::cuda::CUDACachingAllocator::emptyCache();  // A graph's own pool can neither use nor free cached blocks.
    // Thread-local, because the loader's threads go on uploading meanwhile.
    graph_.capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    try {
      pass();
    } catch (...) {
      graph_.capture_end();  // The stream is unusable until its capture ends.
      throw;
    }
    graph_.capture_end();
  }
  ~CudaGraph() override { C10_CUDA_CHECK_WARN(cudaStreamSynchronize(stream_)); }

  void replay() override { graph_.replay(); }

 private:
  c10::cuda::CUDAStream stream_ = c10::cuda::getCurrentCUDAStream();
  at::cuda::CUDAGraph graph_;
};

// Restores the GPU's memory fraction and random generator, for a script that continues after training.
class CudaStateGuard {
 public:
  explicit CudaStateGuard(c10::DeviceIndex gpu)
      : gpu_(gpu),
        share_(c10::cuda::CUDACachingAllocator::getMemoryFraction(gpu)),
        generator_(at::cuda::detail::getDefaultCUDAGenerator(gpu)),
        random_state_(generator_.get_state()) {}
  CudaStateGuard(const CudaStateGuard&) = delete;
  CudaStateGuard& operator=(const CudaStateGuard&) = delete;

  ~CudaStateGuard() {
    try {
      c10::cuda::CUDACachingAllocator::setMemoryFraction(share_, gpu_);
      const std::scoped_lock lock{generator_.mutex()};
      generator_.set_state(random_state_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the card's failure has been reported already.
    }
  }

 private:
  c10::DeviceIndex gpu_;
  double share_;
  at::Generator generator_;
  at::Tensor random_state_;
};

class CudaCompute final : public Compute {
 public:
  // The model runs on a stream of its own, since the default one can neither be recorded nor overlap with the others.
  CudaCompute(c10::DeviceIndex gpu, std::uint64_t memory_limit)
      : state_guard_(gpu),
        properties_(properties_of(gpu)),
        memory_limit_(limit_with_headroom(gpu, memory_limit)),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, gpu)),
        upload_stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, gpu)),
        on_our_stream_(stream_),
        kernels_(make_cuda_device(gpu, stream_.stream())) {
    apply_memory_limit();
  }

  [[nodiscard]] c10::Device device() const override { return stream_.device(); }
  Device& kernels() override { return *kernels_; }

  [[nodiscard]] bool has_hardware_for(Precision precision) const override {
    constexpr int kAmpere = 8;
    constexpr int kVolta = 7;
    return precision == Precision::kFp32 || properties_.major >= (precision == Precision::kBf16 ? kAmpere : kVolta);
  }

  // A model may draw on the host too, to skip a layer for instance.
  void seed(std::uint64_t seed, RnnDropout rnn_dropout) override {
    const at::Generator of_card = at::cuda::detail::getDefaultCUDAGenerator(stream_.device_index());
    for (at::Generator generator : {of_card, at::detail::getDefaultCPUGenerator()}) {
      const std::scoped_lock lock{generator.mutex()};
      generator.set_current_seed(seed);
    }
    // A new seed sets a flag that makes cuDNN's RNNs set up their dropout again. reset_rnn_state() clears that flag.
    if (rnn_dropout == RnnDropout::kContinued) of_card.get<at::CUDAGeneratorImpl>()->reset_rnn_state();
  }

  Batch pin(Batch batch) override {
    for (at::Tensor& tensor : batch.tensors) tensor = tensor.pin_memory();
    return batch;
  }

  // The loader's thread waits for the copies, so the model's stream never has to. record_stream() comes only after all
  // copies have succeeded, since freeing a tensor so marked on a failed GPU would abort the process with no message.
  Batch upload(Batch batch) override {
    const c10::cuda::CUDAStreamGuard on_upload_stream{upload_stream_};
    for (at::Tensor& tensor : batch.tensors) tensor = tensor.to(device());
    for (const at::Tensor& tensor : batch.tensors) tensor.record_stream(stream_);
    return batch;
  }

  [[nodiscard]] bool has_graphs() const override { return true; }
  std::unique_ptr<Graph> record(const std::function<void()>& pass) override {
    return std::make_unique<CudaGraph>(pass);
  }

  void charge(std::int64_t bytes) override {
    charged_ += bytes;
    apply_memory_limit();
  }

  [[nodiscard]] MemoryUse memory() const override {
    const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(stream_.device_index());
    const auto& allocated = stats.allocated_bytes[kAllPools];
    return {.now = allocated.current + charged_, .peak = allocated.peak + charged_};
  }

  void release_cache() override { c10::cuda::CUDACachingAllocator::emptyCache(); }

 private:
  void apply_memory_limit() {
    const double share =
        static_cast<double>(memory_limit_ - charged_) / static_cast<double>(properties_.totalGlobalMem);
    c10::cuda::CUDACachingAllocator::setMemoryFraction(std::clamp(share, 0.0, 1.0), stream_.device_index());
  }

  CudaStateGuard state_guard_;
  cudaDeviceProp properties_;
  std::int64_t memory_limit_;
  std::int64_t charged_ = 0;
  c10::cuda::CUDAStream stream_;
  c10::cuda::CUDAStream upload_stream_;
  c10::cuda::CUDAStreamGuard on_our_stream_;
  std::unique_ptr<Device> kernels_;
};

}  // namespace

std::unique_ptr<Compute> make_cuda_compute(const Settings& settings, int gpu) {
  // cuBLAS is deterministic across streams only with a workspace of fixed size, and reads that as it starts.
  if (settings.exact) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
  apply_process_settings(settings);
  at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
  // The device stays selected, so that nothing later creates a context on GPU 0.
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(gpu));
  return std::make_unique<CudaCompute>(static_cast<c10::DeviceIndex>(gpu), settings.memory_limit);
}

}  // namespace lockstep
