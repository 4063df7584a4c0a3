#include "worker/compute/card_timer.h"

#include "kernels/device.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <deque>
#include <vector>

#include "kernels/cuda/queue.h"
#endif

namespace lockstep {

#ifdef LOCKSTEP_WITH_CUDA
namespace {

struct DestroyEvent {
  void operator()(cudaEvent_t event) const noexcept { cudaEventDestroy(event); }
};
using TimedEvent = std::unique_ptr<CUevent_st, DestroyEvent>;

class CudaTimer final : public CardTimer {
 public:
  explicit CudaTimer(cudaStream_t stream) : stream_(stream) {}

  bool mark() override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    gpu::check(cudaStreamIsCapturing(stream_, &capture), "ask whether a graph is being recorded");
    if (capture != cudaStreamCaptureStatusNone) return false;
    if (spare_.empty()) {
      cudaEvent_t event = nullptr;
      gpu::check(cudaEventCreate(&event), "make an event");
      spare_.emplace_back(event);
    }
    gpu::check(cudaEventRecord(spare_.back().get(), stream_), "mark a phase");
    marks_.push_back(std::move(spare_.back()));
    spare_.pop_back();
    return true;
  }

  void forget() override { marks_.clear(); }

  std::optional<double> take_interval() override {
    if (marks_.size() < 2) return std::nullopt;
    float milliseconds = 0;
    const cudaError_t result = cudaEventElapsedTime(&milliseconds, marks_[0].get(), marks_[1].get());
    if (result == cudaErrorNotReady) {
      cudaGetLastError();  // Clears the error, which LibTorch would blame on its next kernel.
      return std::nullopt;
    }
    gpu::check(result, "time a phase");
    spare_.push_back(std::move(marks_.front()));
    marks_.pop_front();
    return milliseconds / 1e3;
  }

 private:
  cudaStream_t stream_;
  std::deque<TimedEvent> marks_;
  std::vector<TimedEvent> spare_;
};

}  // namespace
#endif

std::unique_ptr<CardTimer> make_card_timer([[maybe_unused]] Device& queue) {
#ifdef LOCKSTEP_WITH_CUDA
  if (queue.stream() != nullptr) return std::make_unique<CudaTimer>(static_cast<cudaStream_t>(queue.stream()));
#endif
  return nullptr;
}

}  // namespace lockstep
