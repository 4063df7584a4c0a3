#include "python/src/fit/python_stream.h"

#include <thread>

#include "base/text.h"
#include "worker/plan/stream_plan.h"

namespace lockstep {
namespace {

constexpr std::int64_t kChunksAhead = 2;

struct Chunk {
  at::Tensor pickled;
  std::int64_t count = 0;
};

// Only a load that was begun ahead of time, for a plan that has since changed, meets this.
[[noreturn]] void not_in_stream() { throw std::runtime_error{"a sample was asked for that the stream does not have"}; }

}  // namespace

class PythonStream::Reader {
 public:
  Reader(LoaderPool& pool, const Facts& facts, const Place& place, std::int64_t partition)
      : first_(place.chunk), thread_([this, &pool, facts, place, partition](const std::stop_token& stop) {
          const std::vector<std::int64_t> numbers{facts.source,
                                                  partition,
                                                  place.partitions.count,
                                                  place.epoch,
                                                  static_cast<std::int64_t>(place.seed),
                                                  place.partitions.slots(partition),
                                                  0};
          run(pool, {LoaderJob::kReadStream, {numbers.begin(), numbers.end()}, {facts.folder}},
              place.partitions.slots(partition), stop);
        }) {}

  void stop() { thread_.request_stop(); }

  void forget_before(std::int64_t chunk) {
    const std::scoped_lock lock{mutex_};
    first_ = chunk;
    chunks_.erase(chunks_.begin(), chunks_.lower_bound(chunk));
    changed_.notify_all();
  }

  void want(std::int64_t chunk) {
    const std::scoped_lock lock{mutex_};
    last_wanted_ = std::max(last_wanted_, chunk + kChunksAhead);
    changed_.notify_all();
  }

  // During a replay, it returns now and then with a count of kReplaying.
  Chunk get(std::int64_t chunk) {
    want(chunk);
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return ended_ || replayed_some_ || chunk < first_ || chunks_.contains(chunk); });
    if (chunks_.contains(chunk)) return chunks_.at(chunk);
    if (chunk < first_) not_in_stream();
    if (error_) std::rethrow_exception(error_);
    return {.count = std::exchange(replayed_some_, false) && !ended_ ? kReplaying : 0};
  }

 private:
  void run(LoaderPool& pool, LoaderRequest request, std::int64_t slots, const std::stop_token& stop) {
    LoaderPool::Process process;
    std::unique_lock lock{mutex_};
    try {
      for (std::int64_t next = 0; changed_.wait(lock, stop, [&] { return std::max(next, first_) <= last_wanted_; });) {
        next = std::max(next, first_);
        request.numbers.back() = next;
        lock.unlock();
        const std::vector<at::Tensor> reply = pool.ask(process, request, stop);
        lock.lock();
        const Chunk chunk{reply[0], *reply[1].const_data_ptr<std::int64_t>()};
        changed_.notify_all();
        replayed_some_ = chunk.count == kReplaying;
        if (replayed_some_) continue;
        chunks_[next++] = chunk;
        if (chunk.count < slots) break;
      }
    } catch (const std::exception&) {
      if (!lock.owns_lock()) lock.lock();
      error_ = std::current_exception();
    }
    ended_ = true;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::int64_t, Chunk> chunks_;
  std::int64_t first_;
  std::int64_t last_wanted_ = -1;
  bool replayed_some_ = false;
  bool ended_ = false;
  std::exception_ptr error_;
  std::jthread thread_;
};

void PythonStream::seek(const Place& place) {
  const std::scoped_lock lock{mutex_};
  const bool goes_on = place.epoch == place_.epoch && place.chunk >= place_.chunk;
  for (const auto& [partition, reader] : readers_) goes_on ? reader->forget_before(place.chunk) : reader->stop();
  if (!goes_on) readers_.clear();
  place_ = place;
}

std::shared_ptr<PythonStream::Reader> PythonStream::reader_of(std::int64_t partition) {
  std::shared_ptr<Reader>& reader = readers_[partition];
  if (!reader) reader = std::make_shared<Reader>(pool_, facts_, place_, partition);
  return reader;
}

std::vector<std::int64_t> PythonStream::count(std::span<const std::int64_t> partitions, std::int64_t chunk) {
  std::vector<std::shared_ptr<Reader>> readers;
  {
    const std::scoped_lock lock{mutex_};
    for (const std::int64_t partition : partitions) readers.emplace_back(reader_of(partition))->want(chunk);
  }
  std::vector<std::int64_t> counts;
  counts.reserve(readers.size());
  for (const auto& reader : readers) counts.push_back(reader->get(chunk).count);
  return counts;
}

std::vector<at::Tensor> PythonStream::load(std::span<const Sample> samples) {
  LoaderRequest request{LoaderJob::kCollate, {samples.back().seed}};
  std::pair<std::int64_t, std::int64_t> latest{-1, -1};
  Chunk chunk;
  for (const Sample& sample : samples) {
    std::unique_lock lock{mutex_};
    const auto [epoch, partition, position] = StreamIndex::of(sample.index, place_.partitions.count);
    if (epoch != place_.epoch) not_in_stream();
    const std::int64_t slots = place_.partitions.slots(partition);
    if (const std::pair needed{partition, position / slots}; std::exchange(latest, needed) != needed) {
      const std::shared_ptr<Reader> reader = reader_of(partition);
      lock.unlock();
      chunk.count = kReplaying;
      while (chunk.count == kReplaying) chunk = reader->get(needed.second);
      request.tensors.push_back(chunk.pickled);
    }
    if (position % slots >= chunk.count) not_in_stream();
    request.numbers.insert(request.numbers.end(), {static_cast<std::uint64_t>(sample.index), request.tensors.size() - 1,
                                                   static_cast<std::uint64_t>(position % slots)});
  }
  return pool_.ask(request);
}

std::string PythonStream::describe(std::int64_t index) const {
  const StreamIndex place = StreamIndex::of(index, place_.partitions.count);
  return text("sample ", place.position, " of the stream's partition ", place.partition);
}

}  // namespace lockstep
