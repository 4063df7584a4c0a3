#include "worker/job/torch_store.h"

#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr Seconds kPollInterval{0.01};

template <class Call>
auto at_store(const StoreAddress& address, const Call& call) {
  try {
    return call();
  } catch (const c10::Error& error) {
    throw GroupError{text("the ranks could not meet at ", in_quotes(address.host), ", port ", address.port, ": ",
                          error.what_without_backtrace(),
                          ". Set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there.")};
  }
}

class TorchStore final : public Bootstrap {
 public:
  TorchStore(StoreAddress address, const Launcher& launcher, const c10d::TCPStoreOptions& options)
      : address_(std::move(address)), rank_(launcher.rank), size_(launcher.size), store_(address_.host, options) {
    prefix_ = rank_ == 0 ? answer_tickets(options.timeout) : draw_ticket();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  std::vector<std::string> all_gather(const std::string& mine) override {
    return at_store(address_, [&] {
      const std::string round = next_round();
      std::vector<std::string> keys(size_);
      for (int rank = 0; rank < size_; ++rank) keys[rank] = text(round, "/", rank);
      store_.set(keys[rank_], {mine.begin(), mine.end()});
      std::vector<std::string> all;
      for (const auto& bytes : store_.multiGet(keys)) all.emplace_back(bytes.begin(), bytes.end());
      // The last reader deletes the keys, so that the job's token does not stay in the store.
      if (store_.add(round, 1) == size_) {
        for (const std::string& key : keys) store_.deleteKey(key);
        store_.deleteKey(round);
      }
      return all;
    });
  }

  std::string broadcast(const std::string& rank_zeros) override {
    return all_gather(rank_ == 0 ? rank_zeros : "").front();
  }

 private:
  // torchrun's store outlives restarts, which each host counts differently. So every rank draws a new ticket, and rank
  // 0 answers each with a prefix for keys that no earlier start has used.
  std::string answer_tickets(Seconds wait) {
    const std::string prefix = key(text("start/", store_.add(key("starts"), 1)));
    const Deadline deadline = Deadline::after(wait);
    std::int64_t answered = 0;
    for (std::int64_t here = 0; (here = store_.add(prefix, 0)) < size_ - 1;
         std::this_thread::sleep_for(kPollInterval)) {
      for (const std::int64_t drawn = store_.add(key("tickets"), 0); answered < drawn;) {
        store_.set(key(text("answer/", ++answered)), {prefix.begin(), prefix.end()});
      }
      TORCH_CHECK(!deadline.passed(), "only ", here + 1, " of ", size_, " came in ", wait.count(), " s");
    }
    return prefix;
  }

  std::string draw_ticket() {
    const std::vector<std::uint8_t> answer = store_.get(key(text("answer/", store_.add(key("tickets"), 1))));
    std::string prefix{answer.begin(), answer.end()};
    store_.add(prefix, 1);
    return prefix;
  }

  [[nodiscard]] std::string key(std::string_view name) const {
    return text("lockstep/launch/", address_.job, "/", name);
  }
  std::string next_round() { return text(prefix_, "/", rounds_++); }

  StoreAddress address_;
  int rank_;
  int size_;
  int rounds_ = 0;
  c10d::TCPStore store_;
  std::string prefix_;
};

}  // namespace

std::unique_ptr<Bootstrap> open_torch_store(const StoreAddress& address, const Launcher& launcher, Seconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = address.port;
  options.isServer = launcher.rank == 0 && !address.served_by_launcher;
  options.waitWorkers = false;
  options.timeout = std::chrono::duration_cast<std::chrono::milliseconds>(timeout);
  options.multiTenant = true;  // A script's own process group may use the same port.
  return at_store(address, [&] { return std::make_unique<TorchStore>(address, launcher, options); });
}

}  // namespace lockstep
