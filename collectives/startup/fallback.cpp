#include "collectives/startup/fallback.h"

#include <algorithm>
#include <condition_variable>
#include <thread>

#include "base/text.h"
#include "collectives/startup/path_test.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

constexpr int kMostAttempts = 3;

// Records whether the bootstrap itself threw, to tell a lost peer from a GroupError of the transport under test.
class WatchedBootstrap final : public Bootstrap {
 public:
  explicit WatchedBootstrap(Bootstrap& real) : real_(real) {}

  [[nodiscard]] int rank() const override { return real_.rank(); }
  [[nodiscard]] int size() const override { return real_.size(); }
  std::vector<std::string> all_gather(const std::string& mine) override {
    return watching([&] { return real_.all_gather(mine); });
  }
  std::string broadcast(const std::string& rank_zeros) override {
    return watching([&] { return real_.broadcast(rank_zeros); });
  }

  [[nodiscard]] bool failed() const { return failed_; }

 private:
  template <class Call>
  std::invoke_result_t<Call> watching(Call call) {
    failed_ = true;
    auto result = call();
    failed_ = false;
    return result;
  }

  Bootstrap& real_;
  bool failed_ = false;
};

// Detects that this process was suspended, as by Ctrl-Z, which makes working transports miss their deadlines.
class PauseWatch {
 public:
  explicit PauseWatch(Seconds least) : thread_([this, least](const std::stop_token& stop) { watch(stop, least); }) {}

  bool finish() {
    thread_ = {};
    return paused_;
  }

 private:
  void watch(const std::stop_token& stop, Seconds least) {
    std::mutex mutex;
    std::unique_lock lock{mutex};
    std::condition_variable_any stopped;
    do {
      stopped.wait_for(lock, stop, least / 4, [] { return false; });
      if (since_seen_.lap() > least.count()) paused_ = true;
    } while (!stop.stop_requested());
  }

  Stopwatch since_seen_;
  bool paused_ = false;
  std::jthread thread_;
};

bool applies(const Way& way) { return way.applies(); }

}  // namespace

Complaint try_out(const Opener& open, Bootstrap& bootstrap, Patience limits, std::span<const std::string> hosts) {
  SilentLog silent_log;  // The permanent communicator will log the same messages.
  for (int attempt = 1;; ++attempt) {
    PauseWatch pauses{limits.timeout / 2};
    bootstrap.all_gather("");  // A barrier, so that all ranks' deadlines start together.
    WatchedBootstrap watched{bootstrap};
    std::unique_ptr<Communicator> communicator;  // Kept until all report, or peers would see a lost connection.
    Fault mine;
    try {
      communicator = open(watched, limits, silent_log);
      mine = test_paths(*communicator, limits.timeout);
    } catch (const GroupError& error) {
      if (watched.failed()) throw;
      mine = {.kind = Fault::kFailed, .detail = error.what()};
    }
    throw_if_aborted(limits);

    bool any_paused = false;
    std::vector<Fault> faults;
    for (const std::string& report : bootstrap.all_gather(text(pauses.finish() ? 'P' : '-', mine.encode()))) {
      any_paused = any_paused || report.starts_with('P');
      faults.push_back(Fault::decode(report.empty() ? "" : report.substr(1)));
    }
    Complaint complaint = blame(faults, hosts);
    if (!complaint || !any_paused || attempt == kMostAttempts) return complaint;
  }
}

const Way& first_that_applies(std::span<const Way> ways) {
  const auto way = std::ranges::find_if(ways, applies);
  if (way != ways.end()) return *way;
  throw GroupError{
      "the workers have used NCCL with differing settings, which a process cannot change. Use --transport auto, or "
      "start them all again."};
}

const Way& find_working_way(std::span<const Way> ways, int rank, Log& log) {
  for (auto way = ways.begin() + (&first_that_applies(ways) - ways.data());;) {
    const Stopwatch watch;
    const Complaint complaint = way->test();
    if (!complaint) {
      if (rank == 0) log.detail(text("start-up test: ", way->name, " passed in ", decimal(watch.seconds(), 3), " s."));
      return *way;
    }
    const std::string report = text("start-up test: over ", way->name, ", ", *complaint, ". ");
    const auto next = std::find_if(way + 1, ways.end(), applies);
    if (next == ways.end()) throw GroupError{text(report, "There is nothing to fall back to. ", way->remedy)};
    if (rank == 0) log.warn(text(report, "Falling back to ", next->name, ", which is slower. ", way->remedy));
    way = next;
  }
}

}  // namespace lockstep
