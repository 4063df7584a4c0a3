#include "python/src/backend/lane.h"

#include <c10/core/StreamGuard.h>

#include "base/text.h"

namespace lockstep::backend {
namespace {

c10::Stream current_stream(c10::Device device) { return c10::impl::VirtualGuardImpl{device.type()}.getStream(device); }

// Of high priority, so that communication overtakes the compute queued beside it.
std::optional<c10::Stream> stream_for(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  return c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

std::string message_of(const std::exception& error) {
  const auto* torchs = dynamic_cast<const c10::Error*>(&error);
  return torchs != nullptr ? torchs->what_without_backtrace() : error.what();
}

}  // namespace

class Lane::Work final : public c10d::Work {
 public:
  Work(int rank, Operation from, c10::Device device)
      : c10d::Work(rank, from.type, from.title),
        operation(std::move(from)),
        before(device.type()),
        after(device.type()),
        future_(c10::make_intrusive<c10::ivalue::Future>(
            c10::ListType::ofTensors(), device.is_cpu() ? std::vector<c10::Device>{} : std::vector{device})) {}

  bool isCompleted() override {
    return c10d::Work::isCompleted() && (!after.was_marked_for_recording() || after.query());
  }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }

  std::vector<at::Tensor> result() override {
    wait(kNoTimeout);
    return operation.results;
  }

  void synchronize() override {
    future_->wait();  // Makes the caller's stream wait for the lane's.
    c10d::Work::synchronize();
  }

  // Runs the future's callbacks.
  void complete(const std::exception_ptr& failure) {
    if (failure) {
      future_->setError(failure);
    } else {
      future_->markCompleted(c10::IValue{operation.results});
    }
    finish(failure);
  }

  Operation operation;
  c10::Event before;  // On the caller's stream.
  c10::Event after;   // On the lane's.
  std::atomic<bool> taken{false};

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

Lane::Lane(Group& group, Route route, c10::Device device)
    : group_(group),
      route_(route),
      device_(device),
      stream_(stream_for(device)),
      thread_([this] { serve(); }),
      thread_id_(thread_.get_id()) {}

Lane::~Lane() { close(); }

c10::intrusive_ptr<c10d::Work> Lane::submit(Operation operation) {
  // A future's callback that waited for this thread would wait for itself.
  const bool runs_here = !operation.asynchronous || std::this_thread::get_id() == thread_id_;
  auto work = c10::make_intrusive<Work>(group_.rank, std::move(operation), device_);
  if (stream_) work->before.record(current_stream(device_));
  {
    const std::scoped_lock lock{mutex_};
    TORCH_CHECK_WITH(DistBackendError, !closed_, "lockstep: this process group has been destroyed");
    waiting_.push_back(work);
  }
  if (!runs_here) changed_.notify_one();
  while (runs_here && !work->taken && run_next()) {
  }
  return work;
}

void Lane::close() {
  {
    const std::scoped_lock lock{mutex_};
    if (std::exchange(closed_, true)) return;
  }
  changed_.notify_one();
  thread_.join();
  const std::scoped_lock running{running_};
  channel_.reset();
}

void Lane::serve() {
  constexpr std::chrono::milliseconds kWatchPause{5};
  while (true) {
    retire_launched();
    if (run_next()) continue;
    std::unique_lock lock{mutex_};
    if (!waiting_.empty()) continue;
    if (!launched_.empty()) {
      changed_.wait_for(lock, kWatchPause);
    } else if (closed_) {
      return;
    } else {
      changed_.wait(lock);
    }
  }
}

// Callbacks and the release of a tensor may both need Python's lock, so neither happens under one of ours.
bool Lane::run_next() {
  c10::intrusive_ptr<Work> work;
  std::unique_lock running{running_};
  {
    const std::scoped_lock lock{mutex_};
    if (waiting_.empty()) return false;
    work = std::move(waiting_.front());
    waiting_.pop_front();
  }
  work->taken = true;
  const c10::OptionalStreamGuard on_stream{stream_};
  const std::exception_ptr failure = attempt(*work);
  running.unlock();

  if (stream_ && !failure) {
    const std::scoped_lock lock{mutex_};
    launched_.push_back({work, Deadline::after(group_.timeout)});
    changed_.notify_one();
  } else {
    work->operation.run = nullptr;
  }
  work->complete(failure);
  return true;
}

std::exception_ptr Lane::attempt(Work& work) {
  // An operation is plain memory traffic, whatever modes its caller or its tensors are in.
  const c10::impl::ExcludeDispatchKeyGuard plain{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                 c10::autocast_dispatch_keyset};
  try {
    group_.abort.throw_if_raised();
    if (!channel_) channel_.emplace(group_, route_, stream_);
    if (stream_) work.before.block(*stream_);
    work.operation.run(*channel_);
    if (stream_) work.after.record(*stream_);
    return nullptr;
  } catch (const std::exception& error) {
    const std::string message = group_.abort.raised() ? message_of(error) : blame(work.operation, message_of(error));
    group_.abort.raise(message);
    channel_.reset();  // So that the peers fail now, rather than at their deadline.
    return std::make_exception_ptr(C10_BUILD_ERROR(DistBackendError, message));
  }
}

// Lets go of the tensors that the GPU has finished with. An abort takes NCCL's kernels off the stream.
void Lane::retire_launched() {
  std::vector<c10::intrusive_ptr<Work>> retired;  // Outlives the lock.
  const std::scoped_lock lock{mutex_};
  try {
    for (; !launched_.empty() && launched_.front().work->after.query(); launched_.pop_front()) {
      retired.push_back(launched_.front().work);
    }
    if (launched_.empty() || !launched_.front().deadline.passed()) return;
    throw GroupError{text("it did not finish in ", group_.timeout.count(), " s. Read the other ranks' logs first.")};
  } catch (const std::exception& error) {
    const std::string message = blame(launched_.front().work->operation, message_of(error));
    group_.console.error(message);  // Its caller has moved on, and learns of it only in the next call.
    group_.abort.raise(message);
    for (; !launched_.empty(); launched_.pop_front()) retired.push_back(launched_.front().work);
  }
}

std::string Lane::blame(const Operation& operation, std::string problem) const {
  constexpr std::string_view kWorkersFlag = "--stall-timeout";
  if (const std::size_t at = problem.find(kWorkersFlag); at != std::string::npos) {
    problem.replace(at, kWorkersFlag.size(), "the group's timeout");
  }
  if (route_.from != Route::kEveryone) {
    // The two ranks' communicator knows them as 0 and 1.
    constexpr std::string_view kRank = "rank ";
    for (std::size_t at = 0; (at = problem.find(kRank, at)) != std::string::npos;) {
      at += kRank.size();
      if (problem[at] == '0' || problem[at] == '1') {
        problem.replace(at, 1, std::to_string(problem[at] == '0' ? route_.from : route_.to));
      }
    }
  }
  return text(operation.title, " on rank ", group_.rank, " of ", group_.size, ": ", problem);
}

}  // namespace lockstep::backend
