#include "worker/trainer/loader.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "base/clock.h"

namespace lockstep {

constexpr std::size_t kUploadedAhead = 2;

std::vector<at::Tensor> declared_ids(std::span<Table* const> tables, const Batch& batch) {
  std::vector<at::Tensor> ids;
  for (const Table* table : tables) ids.push_back(table->declared_in(batch));
  return ids;
}

Loader::Loader(const Dataset& data, Compute& compute, std::int64_t threads, std::span<Table* const> tables)
    : data_(data), compute_(compute), tables_(tables), depth_(threads + 1) {
  for (std::int64_t thread = 0; thread < threads; ++thread) {
    threads_.emplace_back([this](const std::stop_token& stop) { run_thread(stop); });
  }
}

void Loader::expect(std::span<const Request> requests) {
  {
    const std::scoped_lock lock{mutex_};
    // Entries are begun from the front, so only the first few can hold anything worth keeping.
    entries_.resize(window());
    std::deque<std::shared_ptr<Entry>> next;
    for (const Request& request : requests) {
      const auto known = std::ranges::find(entries_, request, [](const auto& entry) { return entry->request; });
      next.push_back(known != entries_.end() ? *known : std::make_shared<Entry>(Entry{request}));
    }
    entries_ = std::move(next);
  }
  wanted_.notify_all();
}

std::size_t Loader::window() const {
  const auto ahead = std::ranges::find_if(entries_, [](const auto& entry) { return !entry->ids_taken; });
  return std::min(entries_.size(), (ahead - entries_.begin()) + depth_);
}

std::vector<at::Tensor> Loader::ids_of(const MicroBatch& micro_batch) {
  std::unique_lock lock{mutex_};
  const auto found = find(micro_batch);
  const std::shared_ptr<Entry> entry = found != entries_.end() ? *found : std::make_shared<Entry>();
  entry->ids_taken = true;
  wanted_.notify_one();
  ended_.wait(lock, [&] { return !entry->busy; });
  if (entry->batch) return entry->ids;
  entry->begun = entry->busy = true;
  entry->uploaded = false;
  lock.unlock();
  std::optional<Batch> batch;
  const auto hand_back = c10::make_scope_exit([&] {
    lock.lock();
    entry->batch = std::move(batch);
    entry->busy = false;
    ended_.notify_all();
    wanted_.notify_one();
  });
  batch = load(micro_batch.samples, *entry);
  return entry->ids;
}

Batch Loader::take(const MicroBatch& micro_batch) {
  std::unique_lock lock{mutex_};
  const auto found = find(micro_batch);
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

Batch Loader::load_now(std::span<const Sample> samples) {
  Entry entry;
  Batch batch = load(samples, entry);
  seconds_spent_ += entry.seconds;
  return compute_.upload(std::move(batch));
}

Batch Loader::load(std::span<const Sample> samples, Entry& entry) {
  const Stopwatch stopwatch;
  Batch batch = data_.load(samples);
  entry.ids = declared_ids(tables_, batch);
  batch = compute_.pin(std::move(batch));
  entry.seconds += stopwatch.seconds();
  return batch;
}

std::shared_ptr<Loader::Entry> Loader::next_to_work_on() {
  for (std::size_t at = 0, end = window(); at < end; ++at) {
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
      batch = batch ? compute_.upload(std::move(*batch)) : load(entry->request->samples, *entry);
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
