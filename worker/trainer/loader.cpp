#include "worker/trainer/loader.h"

#include <algorithm>

#include "base/clock.h"

namespace lockstep {

constexpr std::size_t kUploadedAhead = 2;

Loader::Loader(const Dataset& data, Compute& compute, std::int64_t threads)
    : data_(data), compute_(compute), depth_(threads + 1) {
  for (std::int64_t thread = 0; thread < threads; ++thread) {
    threads_.emplace_back([this](const std::stop_token& stop) { run_thread(stop); });
  }
}

void Loader::expect(std::span<const Request> requests) {
  {
    const std::scoped_lock lock{mutex_};
    // Entries are begun from the front, so only the first few can hold anything worth keeping.
    entries_.resize(std::min(entries_.size(), depth_));
    std::deque<std::shared_ptr<Entry>> next;
    for (const Request& request : requests) {
      const auto known = std::ranges::find(entries_, request, [](const auto& entry) { return entry->request; });
      next.push_back(known != entries_.end() ? *known : std::make_shared<Entry>(Entry{request}));
    }
    entries_ = std::move(next);
  }
  wanted_.notify_all();
}

Batch Loader::take(const MicroBatch& micro_batch) {
  std::unique_lock lock{mutex_};
  const auto found = std::ranges::find(entries_, &micro_batch, [](const auto& entry) { return entry->request.get(); });
  Entry taken;
  if (found != entries_.end()) {
    const std::shared_ptr<Entry> entry = std::move(*found);
    entries_.erase(found);
    wanted_.notify_one();
    ended_.wait(lock, [&] { return !entry->busy; });
    taken = std::move(*entry);
  }
  lock.unlock();
  if (!taken.batch) return load_now(micro_batch.samples);
  seconds_spent_ += taken.seconds;
  return taken.uploaded ? std::move(*taken.batch) : compute_.upload(std::move(*taken.batch));
}

Batch Loader::load_now(std::span<const Sample> samples) { return compute_.upload(load(samples, seconds_spent_)); }

Batch Loader::load(std::span<const Sample> samples, double& seconds) {
  const Stopwatch stopwatch;
  Batch batch = compute_.pin(data_.load(samples));
  seconds += stopwatch.seconds();
  return batch;
}

std::shared_ptr<Loader::Entry> Loader::next_to_work_on() {
  for (std::size_t at = 0; at < std::min(entries_.size(), depth_); ++at) {
    const Entry& entry = *entries_[at];
    if (!entry.begun || (at < kUploadedAhead && !entry.busy && entry.batch && !entry.uploaded)) return entries_[at];
  }
  return nullptr;
}

void Loader::run_thread(const std::stop_token& stop) {
  std::unique_lock lock{mutex_};
  while (wanted_.wait(lock, stop, [this] { return next_to_work_on() != nullptr; }) && !stop.stop_requested()) {
    const std::shared_ptr<Entry> entry = next_to_work_on();
    entry->busy = true;
    entry->uploaded = std::exchange(entry->begun, true);
    std::optional<Batch> batch = std::exchange(entry->batch, std::nullopt);
    lock.unlock();
    wanted_.notify_one();  // There may be work for another thread.
    try {
      compute_.kernels().use_on_this_thread();
      batch = batch ? compute_.upload(std::move(*batch)) : load(entry->request->samples, entry->seconds);
    } catch (const std::exception&) {
      // take() loads it again, which succeeds if memory was only briefly short, and otherwise throws to its caller.
      batch.reset();
    }
    lock.lock();
    entry->batch = std::move(batch);
    entry->busy = false;
    ended_.notify_all();
  }
}

}  // namespace lockstep
