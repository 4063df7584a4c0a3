// Loads, augments and uploads micro-batches on background threads. If no thread has begun the one that the caller
// takes, the caller loads it itself. Only the next few are uploaded to the GPU; the rest wait in pinned memory.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "worker/compute/compute.h"
#include "worker/plan/cut.h"
#include "worker/task/table.h"

namespace lockstep {

std::vector<at::Tensor> declared_ids(std::span<Table* const> tables, const Batch& batch);

class Loader {
 public:
  using Request = std::shared_ptr<const MicroBatch>;

  Loader(const Dataset& data, Compute& compute, std::int64_t threads, std::span<Table* const> tables = {});

  // The most micro-batches that it prefetches.
  [[nodiscard]] std::size_t depth() const { return depth_; }

  // Sets the micro-batches that will be taken next, in order. Prefetched ones that are not among them are dropped.
  void expect(std::span<const Request> requests);

  // What the micro-batch declares to each table. It is loaded now if need be, and kept for take(). One other thread may
  // call this.
  std::vector<at::Tensor> ids_of(const MicroBatch& micro_batch);

  Batch take(const MicroBatch& micro_batch);
  Batch load_now(std::span<const Sample> samples);

  // In loading the micro-batches that have been taken, over all threads.
  [[nodiscard]] double seconds_spent() const { return seconds_spent_; }

 private:
  struct Entry {
    Request request;
    bool begun = false;
    bool busy = false;
    bool uploaded = false;
    bool ids_taken = false;
    double seconds = 0;
    std::vector<at::Tensor> ids;
    std::optional<Batch> batch;  // Empty if loading threw.
  };

  void run_thread(const std::stop_token& stop);
  std::shared_ptr<Entry> next_to_work_on();
  [[nodiscard]] std::size_t window() const;  // How many of the first entries may be loaded.
  [[nodiscard]] auto find(const MicroBatch& micro_batch) {
    return std::ranges::find(entries_, &micro_batch, [](const auto& entry) { return entry->request.get(); });
  }
  Batch load(std::span<const Sample> samples, Entry& entry);  // Sets its ids, and adds to its seconds.

  const Dataset& data_;
  Compute& compute_;
  std::span<Table* const> tables_;
  std::size_t depth_;
  double seconds_spent_ = 0;
  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable_any ended_;
  std::deque<std::shared_ptr<Entry>> entries_;
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep
