#include "worker/trainer/bucket_sender.h"

namespace lockstep {

BucketSender::BucketSender(Communicator& communicator, Device& compute, std::vector<Bucket> buckets, Wire& wire)
    : communicator_(communicator), compute_(compute), buckets_(std::move(buckets)), wire_(wire) {
  if (communicator.size() == 1) buckets_.clear();
  if (buckets_.empty()) return;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) filled_.push_back(compute.make_event());
  thread_ = std::jthread{[this](const std::stop_token& stop) { run_thread(stop); }};
}

void BucketSender::release_up_to(std::size_t end) {
  end = std::min(end, buckets_.size());
  if (end <= released_) return;
  for (std::size_t bucket = released_; bucket < end; ++bucket) compute_.record(*filled_[bucket]);
  {
    const std::scoped_lock lock{mutex_};
    released_ = end;
  }
  changed_.notify_all();
}

void BucketSender::finish() {
  release_all();
  std::unique_lock lock{mutex_};
  // This wait needs no timeout, because each of the sender thread's waits has one.
  changed_.wait(lock, [this] { return sent_ == released_ || error_; });
  if (error_) std::rethrow_exception(error_);
  sent_ = released_ = 0;
}

void BucketSender::run_thread(const std::stop_token& stop) {
  try {
    communicator_.device().use_on_this_thread();
    std::unique_lock lock{mutex_};
    while (changed_.wait(lock, stop, [this] { return sent_ < released_; })) {
      const std::size_t bucket = sent_;
      lock.unlock();
      communicator_.device().wait_for(*filled_[bucket]);
      wire_.send(buckets_[bucket]);
      lock.lock();
      if (++sent_ == buckets_.size()) changed_.notify_all();
    }
  } catch (...) {
    const std::scoped_lock lock{mutex_};
    error_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace lockstep
