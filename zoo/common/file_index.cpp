#include "zoo/common/file_index.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <future>
#include <thread>

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/common/index_cache.h"

namespace lockstep {
namespace {

constexpr std::size_t kMaxThreads = 8;  // Not tied to the cores, as the threads mostly wait for the disk.
constexpr std::size_t kFilesForAThread = 64;
constexpr std::chrono::milliseconds kPoll{20};

// Logs nothing during a short scan, and logs at growing intervals during a long one.
class ScanProgress {
 public:
  ScanProgress(const IndexRequest& request, Log& log) : request_(request), log_(log) {}

  void show(std::string_view doing, std::uint64_t done) {
    constexpr double kMaxInterval = 30;
    const double now = stopwatch_.seconds();
    if (now < next_) return;
    next_ = now + std::min(now, kMaxInterval);
    const std::uint64_t percent = std::min<std::uint64_t>(100, done * 100 / request_.files.size());
    log_.info(
        text(doing, " ", named(request_.source), ": ", percent, "% of ", counted(std::ssize(request_.files), "file")));
  }

 private:
  const IndexRequest& request_;
  Log& log_;
  Stopwatch stopwatch_;
  double next_ = 2;
};

// Runs `work(at)` for each number below `count` on other threads, while this thread calls `while_waiting(done)`.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                 const std::function<void(std::size_t)>& while_waiting) {
  std::atomic<std::size_t> next = 0;
  const auto work_loop = [&] {
    try {
      for (std::size_t at = next++; at < count; at = next++) work(at);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> threads(std::min(kMaxThreads, 1 + (count / kFilesForAThread)));
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work_loop);
  for (std::future<void>& thread : threads) {
    while (thread.wait_for(kPoll) != std::future_status::ready) while_waiting(std::min(next.load(), count));
    thread.get();
  }
}

// The length of the folder that all paths start with. Cache keys omit it, because it can be spelled in many ways.
std::size_t shared_prefix_of(std::span<const std::string> files) {
  if (files.empty()) return 0;
  std::string_view shared = files.front();
  for (const std::string& file : files) shared = {shared.begin(), std::ranges::mismatch(shared, file).in1};
  return shared.rfind('/') + 1;
}

// Fills in what stat() can tell about the file, and returns its key in the cache.
std::uint64_t stat_file(const std::string& path, std::size_t shared_prefix, Indexed<std::string>& entry) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    const std::error_code cause{errno, std::generic_category()};
    if (errno == EIO || errno == ENOMEM || errno == ESTALE)
      throw std::system_error{cause, "cannot read " + named(path)};
    entry.fault = errno == ENOENT ? "the file is missing" : "the file cannot be opened: " + cause.message();
    return 0;
  }
  if (!S_ISREG(status.st_mode)) {
    entry.fault = S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a plain file";
    return 0;
  }
  entry.bytes = static_cast<std::uint64_t>(status.st_size);
  if (entry.bytes == 0) entry.fault = "the file is empty";
  // The key includes ctime, because `cp -p` and `chmod` leave mtime unchanged.
  const std::string_view name = std::string_view{path}.substr(shared_prefix);
  return derive_seed(XXH3_64bits(name.data(), name.size()), status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void save(const IndexCache& cache, const std::vector<std::uint64_t>& keys,
          const std::vector<Indexed<std::string>>& index, Log& log) {
  IndexRecords records;
  records.reserve(index.size());
  for (std::size_t at = 0; at < index.size(); ++at) {
    const bool bad = !index[at].fault.empty();
    if (index[at].bytes > 0) records[keys[at]] = {bad, bad ? index[at].fault : index[at].metadata};
  }
  try {
    cache.write(records);
  } catch (const std::system_error& error) {
    log.warn(text("the index is not kept, so every worker and run scans the files anew: ", error.what(),
                  ". Name a writable folder with --cache."));
  }
}

}  // namespace

std::vector<Indexed<std::string>> index_files_as_bytes(const IndexRequest& request, std::size_t metadata_size,
                                                       const std::function<std::string(const std::string&)>& probe,
                                                       Log& log) {
  const std::size_t count = request.files.size();
  std::vector<Indexed<std::string>> index(count);
  std::vector<std::uint64_t> keys(count);
  const std::size_t shared_prefix = shared_prefix_of(request.files);
  ScanProgress progress{request, log};
  in_parallel(
      count, [&](std::size_t at) { keys[at] = stat_file(request.files[at], shared_prefix, index[at]); },
      [&](std::size_t done) { progress.show("Checking", done); });

  std::vector<std::size_t> unknown;
  for (std::size_t at = 0; at < count; ++at) {
    if (index[at].fault.empty()) unknown.push_back(at);
  }
  IndexCache cache{request.cache, request.kind, request.source};
  const auto cache_knows_all = [&] {
    const IndexRecords records = cache.read(metadata_size);
    std::erase_if(unknown, [&](std::size_t at) {
      const auto found = records.find(keys[at]);
      if (found == records.end()) return false;
      (found->second.bad ? index[at].fault : index[at].metadata) = found->second.bytes;
      return true;
    });
    return unknown.empty();
  };
  if (cache_knows_all()) return index;
  while (!cache.try_lock()) {
    progress.show("Indexing", cache.posted_progress().value_or(0));
    std::this_thread::sleep_for(kPoll);
  }
  if (cache_knows_all()) return index;

  const auto scan = [&](std::size_t turn) {
    const std::size_t at = unknown[turn];
    try {
      index[at].metadata = probe(request.files[at]);
    } catch (const InputError& error) {
      index[at].fault = error.what();
    }
  };
  in_parallel(unknown.size(), scan, [&](std::size_t done) {
    cache.post_progress(count - unknown.size() + done);
    progress.show("Indexing", count - unknown.size() + done);
  });
  save(cache, keys, index, log);
  return index;
}

}  // namespace lockstep
