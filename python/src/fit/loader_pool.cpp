#include "python/src/fit/loader_pool.h"

#include <c10/util/ScopeExit.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <fstream>

#include "base/error.h"
#include "base/text.h"
#include "worker/compute/compute.h"

namespace lockstep {
namespace {

constexpr int kMostLoadersForOneLoad = 3;

bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream{text("/proc/", process, "/stat")}, status);
  return status.substr(status.rfind(')') + 1).starts_with(" T");
}

std::string describe_failure(const LoaderRequest& request) {
  constexpr std::size_t kMostNamed = 256;
  std::vector<std::string> indices;
  for (std::size_t at = 1; at < std::min(request.numbers.size(), 2 * kMostNamed); at += 2)
    indices.push_back(text(request.numbers[at]));
  return text("a loader process has died ", kMostLoadersForOneLoad, " times",
              request.job == LoaderJob::kLoad ? " on the samples " + joined(indices) : "",
              ". It crashes in the data set or the collate function, or the system kills it for want of memory.");
}

}  // namespace

// Other ranks give up on a slow load after the stall timeout, and the watchdog after twice that, with better messages.
LoaderPool::LoaderPool(int supervisor, const Settings& settings, Log& log)
    : supervisor_(supervisor),
      skips_bad_samples_(settings.max_bad_share > 0),
      shares_memory_(settings.memory_limit == 0),
      timeout_(settings.timeout),
      longest_load_(3 * settings.stall_timeout),
      log_(log) {
  for (std::int64_t loader = 0; loader < settings.loader_threads; ++loader) idle_.push_back(start());
}

LoaderPool::Process LoaderPool::start() const {
  std::array<int, 2> ends{-1, -1};
  ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  Process loader{FileDescriptor{ends[0]}};
  const timeval limit{.tv_sec = 1 + static_cast<time_t>(timeout_.count())};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) ::setsockopt(ends[0], SOL_SOCKET, option, &limit, sizeof limit);
  try {
    send_descriptor(supervisor_, skips_bad_samples_ ? 's' : 'f', FileDescriptor{ends[1]}.get(), MSG_DONTWAIT);
    loader.id = receive_greeting(loader.socket.get());
    return loader;
  } catch (const SocketFailed& failure) {
    throw WorkerError{text("no loader process can be started, as the process that forks them ",
                           failure.timed_out ? "does not answer." : "has ended or is out of resources.")};
  }
}

// Counts its waits rather than reading a clock, so that time in which the whole job was suspended is left out.
void LoaderPool::await_reply(const Process& loader) const {
  constexpr int kWaitMs = 250;
  constexpr Seconds kWait{kWaitMs / 1e3};
  pollfd reply{.fd = loader.socket.get(), .events = POLLIN};
  Seconds stopped{};
  for (Seconds waited{}; ::poll(&reply, 1, kWaitMs) <= 0; waited += kWait) {
    stopped = is_stopped(loader.id) ? stopped + kWait : Seconds{};
    if (stopped > timeout_) throw SocketFailed{true};
    if (waited < longest_load_) continue;
    ::kill(loader.id, SIGKILL);
    throw WorkerError{text("a loader process has not answered for ", waited.count(), " s")};
  }
}

std::vector<at::Tensor> LoaderPool::load(std::int64_t source, std::span<const Sample> samples) {
  LoaderRequest request{.numbers = {static_cast<std::uint64_t>(source)}};
  for (const auto& [index, seed] : samples)
    request.numbers.insert(request.numbers.end(), {static_cast<std::uint64_t>(index), seed});
  return ask(request);
}

void LoaderPool::prefetch(std::int64_t source, std::span<const std::int64_t> indices) {
  LoaderRequest request{LoaderJob::kPrefetch, {static_cast<std::uint64_t>(source)}};
  request.numbers.insert(request.numbers.end(), indices.begin(), indices.end());
  try {
    ask(prefetcher_, request);
  } catch (const std::exception& error) {
    log_.detail(text("Reading ahead failed: ", message_of(error)));  // Loading reports whatever matters.
  }
}

std::vector<at::Tensor> LoaderPool::ask(const LoaderRequest& request) {
  std::unique_lock lock{mutex_};
  returned_.wait(lock, [this] { return !idle_.empty(); });
  Process loader = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  const auto give_back = c10::make_scope_exit([&] {
    lock.lock();
    idle_.push_back(std::move(loader));
    returned_.notify_one();
  });
  return ask(loader, request);
}

std::vector<at::Tensor> LoaderPool::ask(Process& own, const LoaderRequest& request, const std::stop_token& stop) {
  for (int tried = 0; tried < kMostLoadersForOneLoad && !stop.stop_requested(); ++tried) {
    if (!own.socket) own = start();
    try {
      const std::stop_callback interrupt{stop, [&] { ::shutdown(own.socket.get(), SHUT_RDWR); }};
      send_request(own.socket.get(), request, shares_memory_ && request.job != LoaderJob::kReadStream);
      await_reply(own);
      return receive_tensors(own.socket.get(), own.segments);
    } catch (const SocketFailed& failure) {
      if (failure.timed_out || stop.stop_requested()) ::kill(own.id, SIGKILL);
      if (failure.cannot_share) shares_memory_ = false;
      if (tried == 0 && !stop.stop_requested() && !failure.cannot_share)
        log_.warn(text("loader process ", own.id, failure.timed_out ? " froze" : " died", ", and is replaced"));
      own = {};
    }
  }
  throw std::runtime_error{describe_failure(request)};
}

void LoaderPool::close() {
  const std::scoped_lock lock{mutex_};
  idle_.clear();
  prefetcher_ = {};
}

}  // namespace lockstep
