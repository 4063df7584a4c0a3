#include "python/src/backend/card_lane.h"

#include <c10/core/DeviceGuard.h>

#include <cstdlib>

#include "python/src/backend/roll_call.h"
#include "python/src/backend/streams.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace lockstep::backend {
namespace {

class EventMark final : public Card::Mark {
 public:
  explicit EventMark(c10::Stream stream) : device_(stream.device()), event_(device_.type()) { event_.record(stream); }

  [[nodiscard]] bool reached() override { return event_.query(); }
  void hold_caller() override { event_.block(current_stream(device_)); }

 private:
  c10::Device device_;
  c10::Event event_;
};

class TorchCard final : public Card {
 public:
  explicit TorchCard(c10::Stream stream) : stream_(stream), caller_(stream.device_type()) {}

  void use_on_this_thread() override {
    select_device(stream_.device());
#ifdef LOCKSTEP_WITH_CUDA
    // Or asking about an event here would spoil a CUDA graph that the script is recording.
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

class CardWork final : public c10d::Work {
 public:
  CardWork(int rank, Operation& operation, c10::Stream stream)
      : c10d::Work(rank, operation.type, operation.title, operation.inputs),
        results_(std::move(operation.results)),
        stream_(stream) {}

  void launched(std::shared_ptr<Launch> launch) {
    launch_ = std::move(launch);
    finish();
  }

  bool isCompleted() override { return launch_->finished(); }

  // Made on demand: a future tells the allocator of each stream that waits, which delays the reuse of its tensors.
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
      launch_->hand_over();
    } catch (const GroupError& error) {
      C10_THROW_ERROR(DistBackendError, error.what());
    }
    // A sparse sum lies in new memory, of the lane's stream.
    if (std::ranges::any_of(results_, [](const at::Tensor& tensor) { return tensor.is_sparse(); })) getFuture()->wait();
    c10d::Work::synchronize();
  }

 private:
  std::vector<at::Tensor> results_;
  c10::Stream stream_;
  std::shared_ptr<Launch> launch_;
  std::once_flag future_made_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace

CardLane::CardLane(Group& group, c10::Device device)
    : group_(group),
      stream_(side_stream(device, /*urgent=*/true)),
      card_(std::make_unique<TorchCard>(stream_)),
      queue_(*card_, group.abort,
             {.timeout = group.timeout,
              .blame = [&group](const char* title, const std::string& problem) { return group.blame(title, problem); },
              .end_process =
                  [&group](const std::string& why) {
                    group.console.error(why);
                    std::_Exit(kExitFailed);  // Destructors would wait for the card.
                  }}) {}

WorkPtr CardLane::submit(Operation operation) {
  const std::scoped_lock lock{launching_};
  TORCH_CHECK_WITH(DistBackendError, !closed_, "lockstep: this process group has been destroyed");
#ifdef LOCKSTEP_WITH_CUDA
  TORCH_CHECK_NOT_IMPLEMENTED(
      c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None, operation.title,
      " cannot be recorded in a CUDA graph, whose replays nothing would watch. Call it outside the graph.");
#endif
  auto work = c10::make_intrusive<CardWork>(group_.rank, operation, stream_);
  operation.call->number = ++calls_;
  auto queue = [this, run = std::move(operation.run)] {
    const c10::StreamGuard on_stream{stream_};
    try {
      run_plainly(run, *cards_);
    } catch (const c10::Error& error) {
      throw GroupError{message_of(error)};
    }
  };
  try {
    if (!cards_) connect(operation.title);
    work->launched(
        queue_.launch({operation.title, std::move(queue),
                       [this, call = *operation.call, balance = operation.balance] { compare(call, balance); }}));
  } catch (const GroupError& error) {
    C10_THROW_ERROR(DistBackendError, error.what());
  }
  return work;
}

void CardLane::close() {
  const std::scoped_lock lock{launching_};
  if (std::exchange(closed_, true)) return;
  queue_.close();
  if (!cards_) return;
  const c10::DeviceGuard on_card{device()};
  cards_.reset();
  hosts_.reset();
}

void CardLane::connect(const char* title) {
  group_.abort.throw_if_raised();
  try {
    const c10::StreamGuard on_stream{stream_};
    CardLinks links = connect_cards(group_, stream_,
                                    [this](const std::string& why) { queue_.give_up(group_.blame("lockstep", why)); });
    hosts_ = std::move(links.hosts);
    cards_.emplace(std::move(links.cards));
  } catch (const std::exception& error) {
    group_.abort.raise(group_.blame(title, message_of(error)));
    group_.abort.throw_if_raised();
  }
}

void CardLane::compare(const CallSignature& call, std::uint64_t balance) {
  const Deadline deadline = Deadline::after(group_.timeout);
  try {
    hosts_->begin_call(call);
    if (call.counts == CallSignature::Counts::kEachRanksOwn) hosts_->all_reduce(&balance, 1, DType::kInt64);
    hosts_->end_call();
    if (balance != 0) throw CallsDiffer{"the ranks' calls differ in size: one sends what another does not expect", {}};
  } catch (const GroupError& error) {
    if (group_.abort.raised() || deadline.passed()) throw;
    if (const auto differ = collect_calls(group_, "cards", call, error, [&] { hosts_.reset(); })) {
      throw CallsDiffer{differ->how, differ->calls};
    }
    throw;
  }
}

}  // namespace lockstep::backend
