// A worker's state with its coordinator. The stream's thread updates it, and a monitor thread reconnects when the
// stream is lost. Private to CoordinatorClient, which holds `mutex` for every use.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "coordinator/client.h"
#include "coordinator/explanations.h"
#include "coordinator/stream.h"

namespace lockstep {

class Session {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Session(ClientOptions chosen, Log& log);
  ~Session();

  void send(proto::FromWorker message);  // Dropped while there is no call.
  void send_heartbeat(bool answers_roll_call = false);
  void send_until_regroup(proto::FromWorker message);  // Sent again on each new call, until the group changes.
  void move_to_offered_group();

  [[nodiscard]] bool is_connected() const { return open_ && !unreachable_; }
  [[nodiscard]] bool group_is_over() const { return ending || outside || offered.generation() > id.generation; }
  [[nodiscard]] bool is_blamed() const;
  [[nodiscard]] std::string coordinator() const;

  std::mutex mutex;
  std::condition_variable_any changed;
  ClientOptions options;
  Address address;

  // The group that the worker's own thread is in.
  GroupId id;
  int rank = 0;
  int size = 0;
  std::unique_ptr<AbortSignal> abort = std::make_unique<AbortSignal>();
  std::optional<std::vector<std::string>> gathered;

  std::int64_t step = 0;
  const char* phase = "";
  Stopwatch since_progress;
  bool knows_group_ended = false;  // Set by the worker's own thread.

  proto::Group offered;  // The latest group that includes the worker, which may not have moved to it yet.
  Admission admission;
  bool keeps_slot = false;
  bool outside = false;
  std::string dismissal;
  bool newcomer_waits = false;
  std::optional<WorkerPosition> rank_zero;
  std::optional<proto::Ending> ending;
  std::uint64_t calls_lost = 0;
  std::deque<std::string> events;

 private:
  class Call;

  [[nodiscard]] std::unique_ptr<Call> switch_to(std::unique_ptr<Call> call);  // Returns the previous call.
  [[nodiscard]] proto::FromWorker registration() const;
  void monitor(const std::stop_token& stop);
  void redial(Lock& lock, const std::stop_token& stop, Seconds wait);
  void check_coordinator_timeout();
  void check_for_stuck_worker(Lock& lock);

  void on_message(const proto::ToWorker& message);
  void on_tick(Seconds elapsed);
  void on_closed(bool token_refused);
  void on_group(const proto::Group& group);
  void on_dismissal(const std::string& explanation);
  void on_ending(proto::Ending its_ending);
  void break_group(const std::string& explanation);
  void note_event(const std::string& event);

  Log& log_;
  std::uint64_t incarnation_;
  bool has_slot_ = false;
  std::unique_ptr<AbortSignal> last_abort_;  // A communicator may outlive its group for a moment.
  std::optional<proto::FromWorker> pending_request_;
  Seconds since_heartbeat_{};
  Seconds silence_{};
  bool open_ = false;
  std::optional<Stopwatch> unreachable_;  // Runs while the coordinator is out of reach.
  std::optional<Stopwatch> since_group_ended_;
  std::unique_ptr<Call> call_;
  std::jthread monitor_;
};

}  // namespace lockstep
