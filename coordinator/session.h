// A worker's standing with its coordinator, kept up to date by the stream's thread, and the thread that dials again
// when the stream is lost. Private to CoordinatorClient, which holds `mutex` for every use.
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
  void beat(bool answers_roll_call = false);
  void plead(proto::FromWorker message);  // Sent again on each new call, until the group changes.
  void move_to_offered_group();

  [[nodiscard]] bool in_touch() const { return open_ && !away_; }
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
  bool heeds = false;  // Whether that thread knows that its group is over.

  proto::Group offered;  // The latest that the worker belongs to.
  Admission admission;
  bool keeps_slot = false;
  bool outside = false;
  std::string dismissal;
  bool newcomer_waits = false;
  std::optional<Sighting> rank_zero;
  std::optional<proto::Ending> ending;
  std::uint64_t calls_lost = 0;
  std::deque<std::string> events;

 private:
  class Call;

  [[nodiscard]] std::unique_ptr<Call> dial(Seconds wait, Log& log);
  [[nodiscard]] std::unique_ptr<Call> take_up(std::unique_ptr<Call> call);  // Returns the one that it replaces.
  [[nodiscard]] proto::FromWorker registration() const;
  void keep_watch(const std::stop_token& stop);
  void dial_again(Lock& lock, const std::stop_token& stop, Seconds wait);
  void judge_absence();
  void judge_heedlessness(Lock& lock);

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
  std::optional<proto::FromWorker> plea_;
  Seconds since_beat_{};
  Seconds silence_{};
  bool open_ = false;
  std::optional<Stopwatch> away_;       // Since the coordinator was last in touch.
  std::optional<Stopwatch> broken_at_;  // Since the worker's group ended.
  std::unique_ptr<Call> call_;
  std::jthread watch_;
};

}  // namespace lockstep
