#include "python/src/backend/card_queue.h"

#include <utility>

#include "base/text.h"
#include "collectives/call_signature.h"

namespace lockstep::backend {
namespace {

constexpr Seconds kCardPause{0.005};

}  // namespace

void Launch::hand_over() {
  if (const std::scoped_lock lock{mutex_}; !failure_.empty()) throw GroupError{failure_};
  end_->hold_caller();
  release();
}

void Launch::fail(const std::string& why) {
  const std::scoped_lock lock{mutex_};
  failure_ = why;
}

void Launch::release() {
  std::function<void()> owner;  // Outlives the lock.
  const std::scoped_lock lock{mutex_};
  owner.swap(owner_);
}

CardQueue::CardQueue(Card& card, AbortSignal& abort, Options options)
    : card_(card), abort_(abort), options_(std::move(options)) {}

std::shared_ptr<Launch> CardQueue::launch(Collective collective) {
  abort_.throw_if_raised();
  std::vector<std::shared_ptr<Launch>> retired;
  {
    const std::scoped_lock lock{mutex_};
    retired.swap(retired_);
    // First, since a launch that the peers do not match may itself wait for them.
    comparisons_.push_back({collective.title, std::move(collective.compare)});
  }
  changed_.notify_all();
  for (const auto& launch : retired) launch->release();

  std::unique_ptr<Card::Mark> end;
  try {
    card_.follow_caller();
    collective.queue();
    end = card_.mark();
  } catch (const std::exception& error) {
    give_up(options_.blame(collective.title, error.what()));
  }
  auto launch = std::make_shared<Launch>(std::move(end), std::move(collective.queue));
  {
    const std::scoped_lock lock{mutex_};
    if (!abort_.raised()) {
      running_.push_back({collective.title, launch, Deadline::after(options_.timeout)});
      changed_.notify_all();
      return launch;
    }
  }
  give_up({});
  throw GroupError{fail_launches({})};
}

void CardQueue::give_up(const std::string& why) {
  abort_.raise(why);
  try {
    for (const Deadline deadline = Deadline::after(options_.grace); !card_.idle();) {
      if (deadline.passed()) return end_process(why);
      std::this_thread::sleep_for(kCardPause);
    }
  } catch (const std::exception&) {
    fail_launches(why);  // A card that has failed runs nothing more, and its next use says so.
  }
}

void CardQueue::settle() {
  std::unique_lock lock{mutex_};
  changed_.wait_for(lock, options_.grace, [&] { return comparisons_.empty(); });
}

void CardQueue::close() {
  if (const std::scoped_lock lock{mutex_}; std::exchange(closed_, true)) return;
  changed_.notify_all();
  thread_.join();
  for (const auto& launch : std::exchange(retired_, {})) launch->release();
}

void CardQueue::watch() {
  try {
    card_.use_on_this_thread();
  } catch (const std::exception& error) {
    abort_.raise(options_.blame("lockstep:connect", error.what()));
  }
  std::unique_lock lock{mutex_};
  while (!closed_ || !comparisons_.empty() || !running_.empty()) {
    if (!comparisons_.empty()) {
      const Comparison next = comparisons_.front();
      lock.unlock();
      compare(next);
      lock.lock();
      comparisons_.pop_front();
      changed_.notify_all();
    } else if (running_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_for(lock, kCardPause);
    }
    lock.unlock();
    retire();
    lock.lock();
  }
}

void CardQueue::compare(const Comparison& comparison) {
  try {
    if (!abort_.raised()) comparison.compare();
  } catch (const CallsDiffer& differ) {
    end_process(options_.blame(comparison.title, differ.what()));  // Even if it has finished, its result is wrong.
  } catch (const std::exception& error) {
    give_up(options_.blame(comparison.title, error.what()));
  }
}

void CardQueue::retire() {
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
    fail_launches(options_.blame(title, error.what()));
    return;
  }
  if (running_.empty() || (!abort_.raised() && !running_.front().deadline.passed())) return;
  lock.unlock();
  give_up(options_.blame(title, text("it did not finish in ", options_.timeout.count(),
                                     " s. Read the other ranks' logs first; if one is only slow, raise the group's "
                                     "timeout.")));
}

std::string CardQueue::fail_launches(const std::string& why) {
  std::string first;
  try {
    abort_.raise(why);
    abort_.throw_if_raised();
  } catch (const GroupError& error) {
    first = error.what();
  }
  const std::scoped_lock lock{mutex_};
  for (; !running_.empty(); running_.pop_front()) {
    running_.front().launch->fail(first);
    retired_.push_back(std::move(running_.front().launch));
  }
  return first;
}

void CardQueue::end_process(const std::string& why) {
  const std::string first = fail_launches(why);
  std::call_once(ended_, options_.end_process,
                 first + "\nThe GPU has been given work that would use a wrong result, so this process ends.");
}

}  // namespace lockstep::backend
