#include "python/src/backend/gpu_queue.h"

#include <utility>

#include "base/text.h"
#include "collectives/call_signature.h"

namespace lockstep::backend {
namespace {

constexpr Seconds kPollInterval{0.005};

}  // namespace

void PendingCollective::join_caller() {
  if (const std::scoped_lock lock{mutex_}; !failure_.empty()) throw GroupError{failure_};
  end_->block_caller();
  release();
}

void PendingCollective::fail(const std::string& why) {
  const std::scoped_lock lock{mutex_};
  failure_ = why;
}

void PendingCollective::release() {
  std::function<void()> owner;  // Declared first, so that it is destroyed after the lock is released.
  const std::scoped_lock lock{mutex_};
  owner.swap(owner_);
}

GpuQueue::GpuQueue(GpuStream& gpu, AbortSignal& abort, Options options)
    : gpu_(gpu), abort_(abort), options_(std::move(options)) {}

std::shared_ptr<PendingCollective> GpuQueue::launch(Collective collective) {
  abort_.throw_if_raised();
  std::vector<std::shared_ptr<PendingCollective>> retired;
  {
    const std::scoped_lock lock{mutex_};
    retired.swap(retired_);
    // Queue the comparison first, since a launch that the peers do not match may itself block.
    comparisons_.push_back({.title = collective.title, .compare = std::move(collective.compare)});
  }
  changed_.notify_all();
  for (const auto& launch : retired) launch->release();

  std::unique_ptr<GpuStream::Mark> end;
  try {
    gpu_.follow_caller();
    collective.queue();
    end = gpu_.mark();
  } catch (const std::exception& error) {
    fail_group(options_.format_error(collective.title, error.what()));
  }
  auto launch = std::make_shared<PendingCollective>(std::move(end), std::move(collective.queue));
  {
    const std::scoped_lock lock{mutex_};
    if (!abort_.raised()) {
      running_.push_back({collective.title, launch, Deadline::after(options_.timeout)});
      changed_.notify_all();
      return launch;
    }
  }
  fail_group({});
  throw GroupError{fail_launches({})};
}

void GpuQueue::fail_group(const std::string& why) {
  abort_.raise(why);
  try {
    for (const Deadline deadline = Deadline::after(options_.grace); !gpu_.idle();) {
      if (deadline.passed()) return end_process(why);
      std::this_thread::sleep_for(kPollInterval);
    }
  } catch (const std::exception&) {
    fail_launches(why);  // A GPU that has failed runs nothing more, and its next use reports the error.
  }
}

void GpuQueue::wait_for_comparisons() {
  std::unique_lock lock{mutex_};
  changed_.wait_for(lock, options_.grace, [&] { return comparisons_.empty(); });
}

void GpuQueue::close() {
  if (const std::scoped_lock lock{mutex_}; std::exchange(closed_, true)) return;
  changed_.notify_all();
  thread_.join();
  for (const auto& launch : std::exchange(retired_, {})) launch->release();
}

void GpuQueue::watch() {
  try {
    gpu_.use_on_this_thread();
  } catch (const std::exception& error) {
    abort_.raise(options_.format_error("lockstep:connect", error.what()));
  }
  std::unique_lock lock{mutex_};
  while (!closed_ || !comparisons_.empty() || !running_.empty()) {
    if (!comparisons_.empty()) {
      const Collective next = comparisons_.front();
      lock.unlock();
      compare(next);
      lock.lock();
      comparisons_.pop_front();
      changed_.notify_all();
    } else if (running_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, kPollInterval);
    }
    lock.unlock();
    retire();
    lock.lock();
  }
}

void GpuQueue::compare(const Collective& comparison) {
  try {
    if (!abort_.raised()) comparison.compare();
  } catch (const CallsDiffer& differ) {
    end_process(
        options_.format_error(comparison.title, differ.what()));  // Even if it has finished, its result is wrong.
  } catch (const std::exception& error) {
    fail_group(options_.format_error(comparison.title, error.what()));
  }
}

void GpuQueue::retire() {
  std::unique_lock lock{mutex_};
  const char* title = "";
  try {
    for (; !running_.empty(); running_.pop_front()) {
      title = running_.front().title;
      if (!running_.front().launch->finished()) break;
      retired_.push_back(std::move(running_.front().launch));
    }
  } catch (const std::exception& error) {
    lock.unlock();
    fail_launches(options_.format_error(title, error.what()));
    return;
  }
  if (running_.empty() || (!abort_.raised() && !running_.front().deadline.passed())) return;
  lock.unlock();
  fail_group(
      options_.format_error(title, text("it did not finish in ", options_.timeout.count(),
                                        " s. Read the other ranks' logs first; if one is only slow, raise the group's "
                                        "timeout.")));
}

std::string GpuQueue::fail_launches(const std::string& why) {
  abort_.raise(why);
  std::string first = abort_.reason();
  const std::scoped_lock lock{mutex_};
  for (; !running_.empty(); running_.pop_front()) {
    running_.front().launch->fail(first);
    retired_.push_back(std::move(running_.front().launch));
  }
  return first;
}

void GpuQueue::end_process(const std::string& why) {
  const std::string first = fail_launches(why);
  std::call_once(ended_, options_.end_process,
                 first + "\nThe GPU has been given work that would use a wrong result, so this process ends.");
}

}  // namespace lockstep::backend
