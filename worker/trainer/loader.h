// Loads, augments and uploads micro-batches on background threads. There is no queue to fill first: what is wanted and
// not yet begun, the caller loads itself. Only the next few wait on the card, and the rest in pinned memory.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "worker/compute/compute.h"
#include "worker/plan/cut.h"

namespace lockstep {

class Loader {
 public:
  using Request = std::shared_ptr<const MicroBatch>;

  Loader(const Dataset& data, Compute& compute, std::int64_t threads);

  // How many micro-batches it holds or works on at most.
  [[nodiscard]] std::size_t depth() const { return depth_; }

  // What will be taken next, in order. Whatever was read ahead and is not among them is dropped.
  void expect(std::span<const Request> requests);

  Batch take(const MicroBatch& micro_batch);
  Batch load_now(std::span<const Sample> samples);

  [[nodiscard]] double seconds_spent() const { return seconds_spent_; }  // By all its threads, waited for or not.

 private:
  struct Entry {
    Request request;
    bool begun = false;
    bool busy = false;
    bool uploaded = false;
    std::optional<Batch> batch;  // None if loading threw.
  };

  void serve(const std::stop_token& stop);
  std::shared_ptr<Entry> next_to_work_on();
  Batch load(std::span<const Sample> samples);

  const Dataset& data_;
  Compute& compute_;
  std::size_t depth_;
  std::atomic<double> seconds_spent_{0};
  std::mutex mutex_;
  std::condition_variable_any wanted_;
  std::condition_variable_any ended_;
  std::deque<std::shared_ptr<Entry>> entries_;
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep
