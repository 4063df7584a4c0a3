#include "tests/support/ranks.h"

#include <thread>
#include <vector>

#include "base/text.h"
#include "collectives/host_values.h"
#include "collectives/transport/in_process.h"
#include "collectives/transport/transport_communicator.h"

namespace lockstep {
namespace {

// Keeps the first error. A GroupError is often only a reaction to another rank's error, which then replaces it.
class Failure {
 public:
  template <class Error>
  void note(int rank, const char* what) {
    constexpr bool kReaction = std::is_same_v<Error, GroupError>;
    const std::scoped_lock lock{mutex_};
    if (error_ && (kReaction || !reaction_)) return;
    error_ = std::make_exception_ptr(Error{text("rank ", rank, ": ", what)});
    reaction_ = kReaction;
    abort_.raise(text("rank ", rank, " failed"));
  }

  [[nodiscard]] const AbortSignal& abort() const { return abort_; }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::mutex mutex_;
  std::exception_ptr error_;
  bool reaction_ = false;
  AbortSignal abort_;
};

class ThreadBootstrap final : public Bootstrap {
 public:
  explicit ThreadBootstrap(Communicator& communicator) : communicator_(communicator), values_(communicator) {}

  [[nodiscard]] int rank() const override { return communicator_.rank(); }
  [[nodiscard]] int size() const override { return communicator_.size(); }
  std::vector<std::string> all_gather(const std::string& mine) override { return values_.all_gather(mine); }
  std::string broadcast(const std::string& rank_zeros) override { return values_.broadcast(rank_zeros, 0); }

 private:
  Communicator& communicator_;
  HostValues values_;
};

}  // namespace

void run_ranks(int size, const std::function<void(Communicator&)>& body) {
  Failure failure;
  const Patience patience{.timeout = Seconds{120}, .abort = &failure.abort()};
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (std::unique_ptr<Transport>& transport : make_in_process_transports(size, patience)) {
    threads.emplace_back([&, communicator = make_communicator(std::move(transport), patience)]() mutable {
      try {
        body(*communicator);
      } catch (const GroupError& error) {
        failure.note<GroupError>(communicator->rank(), error.what());
      } catch (const InputError& error) {
        failure.note<InputError>(communicator->rank(), error.what());
      } catch (const std::exception& error) {
        failure.note<std::runtime_error>(communicator->rank(), error.what());
      }
      communicator.reset();
    });
  }
  threads.clear();
  failure.rethrow();
}

void run_bootstrapped(int size, const std::function<void(Bootstrap&)>& body) {
  run_ranks(size, [&](Communicator& communicator) {
    ThreadBootstrap bootstrap{communicator};
    body(bootstrap);
  });
}

}  // namespace lockstep
