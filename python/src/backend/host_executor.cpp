#include "python/src/backend/host_executor.h"

#include "collectives/solo.h"
#include "python/src/backend/diagnostics.h"

namespace lockstep::backend {

class HostExecutor::Work final : public c10d::Work {
 public:
  Work(int rank, Operation from)
      : c10d::Work(rank, from.type, from.title, std::exchange(from.inputs, std::nullopt)), operation(std::move(from)) {}

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  [[nodiscard]] int sourceRank() const override { return operation.sender ? *operation.sender : Base::sourceRank(); }

  std::vector<at::Tensor> result() override {
    wait(kNoTimeout);
    return operation.results;
  }

  // Runs the future's callbacks.
  void complete(const std::exception_ptr& failure) {
    operation.run = nullptr;
    if (failure) {
      future_->setError(failure);
    } else {
      future_->markCompleted(c10::IValue{operation.results});
    }
    finish(failure);
  }

  Operation operation;
  std::atomic<bool> taken{false};

 private:
  using Base = c10d::Work;

  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

HostExecutor::HostExecutor(GroupContext& group, Route route)
    : group_(group), route_(route), thread_([this] { serve(); }), thread_id_(thread_.get_id()) {}

HostExecutor::~HostExecutor() { close(); }

WorkPtr HostExecutor::submit(Operation operation) {
  // A future's callback runs on the executor's thread, and would deadlock if it waited for that thread.
  const bool runs_here = !operation.asynchronous || std::this_thread::get_id() == thread_id_;
  auto work = c10::make_intrusive<Work>(group_.rank, std::move(operation));
  {
    const std::scoped_lock lock{mutex_};
    TORCH_CHECK_WITH(DistBackendError, !closed_, kDestroyed);
    waiting_.push_back(work);
  }
  if (!runs_here) changed_.notify_one();
  while (runs_here && !work->taken && run_next()) {
  }
  return work;
}

bool HostExecutor::run_if_idle(const std::function<bool(Channel&)>& body) {
  const std::unique_lock running{running_, std::try_to_lock};
  if (!running) return false;
  if (const std::scoped_lock lock{mutex_}; closed_ || !waiting_.empty()) return false;
  group_.abort.throw_if_raised();
  try {
    if (!channel_ && is_connecting(group_, route_)) channel_.emplace(connect_hosts(group_, route_));
    return channel_ && body(*channel_);
  } catch (const std::exception& error) {
    channel_.reset();
    throw GroupError{message_of(error, route_)};
  }
}

void HostExecutor::close() {
  {
    const std::scoped_lock lock{mutex_};
    if (std::exchange(closed_, true)) return;
  }
  changed_.notify_one();
  thread_.join();
  const std::scoped_lock running{running_};
  channel_.reset();
}

void HostExecutor::serve() {
  while (true) {
    if (run_next()) continue;
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
  }
}

// Callbacks and the release of a tensor may both need the GIL, so neither happens under one of our locks.
bool HostExecutor::run_next() {
  c10::intrusive_ptr<Work> work;
  std::unique_lock running{running_};
  {
    const std::scoped_lock lock{mutex_};
    if (waiting_.empty()) return false;
    work = std::move(waiting_.front());
    waiting_.pop_front();
  }
  work->taken = true;
  const std::exception_ptr failure = attempt(work->operation);
  running.unlock();
  work->complete(failure);
  return true;
}

std::exception_ptr HostExecutor::attempt(Operation& operation) {
  const Deadline deadline = Deadline::after(group_.timeout);
  try {
    group_.abort.throw_if_raised();
    if (!channel_) {
      channel_.emplace(route_.from == group_.rank && route_.to == group_.rank
                           ? make_solo_communicator(make_cpu_device())
                           : connect_hosts(group_, route_));
    }
    if (operation.call) {
      operation.call->number = ++calls_;
      channel_->communicator->begin_call(*operation.call);
    }
    run_plainly(operation.run, *channel_);
    if (operation.call) channel_->communicator->end_call();
    return nullptr;
  } catch (const std::exception& error) {
    const auto disconnect = [&] { channel_.reset(); };  // Peers then fail now, rather than at their deadline.
    std::string message = message_of(error, route_);
    if (!group_.abort.raised()) {
      // After a timeout, leave the store alone: the unresponsive rank may be the one that serves it.
      if (operation.call && !deadline.passed()) {
        if (const auto differ = collect_calls(group_, "hosts", *operation.call, error, disconnect)) {
          message = differ->what();
        }
      }
      message = group_.format_error(operation.title, message);
    }
    group_.abort.raise(message);
    disconnect();
    return std::make_exception_ptr(C10_BUILD_ERROR(DistBackendError, message));
  }
}

}  // namespace lockstep::backend
