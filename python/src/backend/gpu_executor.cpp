#include "python/src/backend/gpu_executor.h"

#include <c10/core/DeviceGuard.h>

#include <cstdlib>

#include "python/src/backend/diagnostics.h"
#include "python/src/backend/streams.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace lockstep::backend {
namespace {

class EventMark final : public GpuStream::Mark {
 public:
  explicit EventMark(c10::Stream stream) : device_(stream.device()), event_(device_.type()) { event_.record(stream); }

  [[nodiscard]] bool reached() override { return event_.query(); }
  void block_caller() override { event_.block(current_stream(device_)); }

 private:
  c10::Device device_;
  c10::Event event_;
};

class TorchStream final : public GpuStream {
 public:
  explicit TorchStream(c10::Stream stream) : stream_(stream), caller_(stream.device_type()) {}

  void use_on_this_thread() override {
    select_device(stream_.device());
#ifdef LOCKSTEP_WITH_CUDA
    // Otherwise querying an event on this thread would invalidate a CUDA graph that the script is capturing.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal;
    C10_CUDA_CHECK(cudaThreadExchangeStreamCaptureMode(&mode));
#endif
  }
  void follow_caller() override {
    caller_.record(current_stream(stream_.device()));
    caller_.block(stream_);
  }
  [[nodiscard]] std::unique_ptr<Mark> mark() override { return std::make_unique<EventMark>(stream_); }
  [[nodiscard]] bool idle() override { return stream_.query(); }

 private:
  c10::Stream stream_;
  c10::Event caller_;
};

class GpuWork final : public c10d::Work {
 public:
  GpuWork(int rank, Operation& operation, c10::Stream stream)
      : c10d::Work(rank, operation.type, operation.title, operation.inputs),
        results_(std::move(operation.results)),
        stream_(stream) {}

  void launched(std::shared_ptr<PendingCollective> launch) {
    launch_ = std::move(launch);
    finish();
  }

  bool isCompleted() override { return launch_->finished(); }

  // The future is made on demand, as it records each waiting stream with the allocator, which delays memory reuse.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::call_once(future_made_, [&] {
      const c10::StreamGuard on_stream{stream_};
      future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::vector{stream_.device()});
      future_->markCompleted(c10::IValue{results_});
    });
    return future_;
  }

  std::vector<at::Tensor> result() override {
    wait(kNoTimeout);
    return results_;
  }

  void synchronize() override {
    try {
      launch_->join_caller();
    } catch (const GroupError& error) {
      C10_THROW_ERROR(DistBackendError, error.what());
    }
    // A sparse sum is in new memory that belongs to the executor's stream. The future records the caller's use of it.
    if (std::ranges::any_of(results_, [](const at::Tensor& tensor) { return tensor.is_sparse(); })) getFuture()->wait();
    c10d::Work::synchronize();
  }

 private:
  std::vector<at::Tensor> results_;
  c10::Stream stream_;
  std::shared_ptr<PendingCollective> launch_;
  std::once_flag future_made_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace

GpuExecutor::GpuExecutor(GroupContext& group, c10::Device device)
    : group_(group),
      stream_(side_stream(device, /*high_priority=*/true)),
      gpu_(std::make_unique<TorchStream>(stream_)),
      queue_(*gpu_, group.abort,
             {.timeout = group.timeout,
              .format_error = [&group](const char* title,
                                       const std::string& problem) { return group.format_error(title, problem); },
              .end_process =
                  [&group](const std::string& why) {
                    group.console.error(why);
                    std::_Exit(kExitFailed);  // Destructors would wait for the GPU.
                  }}) {}

WorkPtr GpuExecutor::submit(Operation operation) {
  const std::scoped_lock lock{launching_};
  TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
#ifdef LOCKSTEP_WITH_CUDA
  TORCH_CHECK_NOT_IMPLEMENTED(
      c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None, operation.title,
      " cannot be recorded in a CUDA graph, whose replays nothing would watch. Call it outside the graph.");
#endif
  auto work = c10::make_intrusive<GpuWork>(group_.rank, operation, stream_);
  operation.call->number = ++calls_;
  auto queue = [this, run = std::move(operation.run)] {
    const c10::StreamGuard on_stream{stream_};
    try {
      run_plainly(run, *gpus_);
    } catch (const std::exception& error) {
      throw GroupError{message_of(error)};
    }
  };
  try {
    if (!gpus_) connect(operation.title);
    work->launched(
        queue_.launch({operation.title, std::move(queue),
                       [this, call = *operation.call, balance = operation.balance] { compare(call, balance); }}));
  } catch (const GroupError& error) {
    C10_THROW_ERROR(DistBackendError, error.what());
  }
  return work;
}

void GpuExecutor::close() {
  const std::scoped_lock lock{launching_};
  if (std::exchange(closed_, true)) return;
  queue_.close();
  if (!gpus_) return;
  const c10::DeviceGuard on_gpu{device()};
  gpus_.reset();
  hosts_.reset();
}

void GpuExecutor::connect(const char* title) {
  group_.abort.throw_if_raised();
  try {
    const c10::StreamGuard on_stream{stream_};
    GpuCommunicators made = connect_gpus(
        group_, stream_, [this](const std::string& why) { queue_.fail_group(group_.format_error("lockstep", why)); });
    hosts_ = std::move(made.hosts);
    gpus_.emplace(std::move(made.gpus));
  } catch (const std::exception& error) {
    group_.abort.raise(group_.format_error(title, message_of(error)));
    group_.abort.throw_if_raised();
  }
}

void GpuExecutor::compare(const CallSignature& call, std::uint64_t balance) {
  const Deadline deadline = Deadline::after(group_.timeout);
  try {
    hosts_->begin_call(call);
    if (call.counts == CallSignature::Counts::kEachRanksOwn) hosts_->all_reduce(&balance, 1, DType::kInt64);
    hosts_->end_call();
    if (balance != 0) throw CallsDiffer{"the ranks' calls differ in size: one sends what another does not expect", {}};
  } catch (const GroupError& error) {
    if (!group_.abort.raised() && !deadline.passed()) {
      if (const auto differ = collect_calls(group_, "cards", call, error, [&] { hosts_.reset(); })) {
        throw CallsDiffer{differ->how, differ->calls};
      }
    }
    if (dynamic_cast<const CallsDiffer*>(&error) != nullptr) throw;
    throw GroupError{message_of(error)};
  }
}

}  // namespace lockstep::backend
