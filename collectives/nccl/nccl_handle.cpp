#include "collectives/nccl/nccl_handle.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "base/text.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kAdvice = "Set NCCL_DEBUG=WARN for NCCL's own account.";

// Rank 0 tells the others of its failure too, so that they do not wait for it.
ncclUniqueId share_new_id(Bootstrap& bootstrap) {
  ncclUniqueId id{};
  std::string message;
  if (bootstrap.rank() == 0) {
    const ncclResult_t result = ncclGetUniqueId(&id);
    message = result == ncclSuccess ? "+" + std::string(id.internal, sizeof id.internal)
                                    : text("-", ncclGetErrorString(result));
  }
  message = bootstrap.broadcast(message);
  if (message.size() != 1 + sizeof id.internal || message.front() != '+') {
    throw GroupError{text("rank 0 could not make an NCCL id: ", message.erase(0, 1),
                          ". If NCCL_SOCKET_IFNAME is set, check that it names an interface there. ", kAdvice)};
  }
  std::memcpy(id.internal, message.data() + 1, sizeof id.internal);
  return id;
}

// A thread that has selected no card makes its CUDA calls on card 0, and takes memory there for a context.
bool select_card(Device& device) noexcept {
  try {
    device.use_on_this_thread();
    return true;
  } catch (const std::exception&) {
    return false;  // The card has failed, which its owner will hear. NCCL must be watched and ended all the same.
  }
}

}  // namespace

NcclHandle::NcclHandle(Bootstrap& bootstrap, std::shared_ptr<Device> device, Patience patience,
                       BeforeAbort before_abort)
    : device_(std::move(device)),
      patience_(patience),
      before_abort_(std::move(before_abort)),
      who_(text("rank ", bootstrap.rank(), " of ", bootstrap.size())) {
  const ncclUniqueId id = share_new_id(bootstrap);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  accept(ncclCommInitRankConfig(&comm_, bootstrap.size(), id, bootstrap.rank(), &config));
  wait_until("start", [] { return true; });
  watcher_ = std::jthread{[this](const std::stop_token& stop) { watch(stop); }};
}

NcclHandle::~NcclHandle() {
  const std::scoped_lock lock{mutex_};
  abort("closed");
}

void NcclHandle::issue(std::string_view what, const std::function<ncclResult_t(ncclComm_t)>& calls) {
  {
    const std::scoped_lock lock{mutex_};
    doing_ = what;
    ready();
    if (failure_.empty()) accept(calls(comm_));
  }
  wait_until(what, [] { return true; });
}

void NcclHandle::wait_until(std::string_view what, const std::function<bool()>& finished) {
  const Deadline deadline = Deadline::after(patience_.timeout);
  const Deadline stop_spinning = Deadline::after(2ms);
  while (true) {
    // Asked first: an abort also empties the stream, and that must not pass for success.
    const bool done = finished();
    {
      const std::scoped_lock lock{mutex_};
      if (ready() && done) return;
      if (deadline.passed()) {
        abort(text(who_, ": NCCL ", what, " did not finish in ", patience_.timeout.count(),
                   " s. Another rank is missing or stuck, or a link between cards is broken: read the others' logs. ",
                   kAdvice));
      }
      if (!failure_.empty()) throw GroupError{failure_};
    }
    if (stop_spinning.passed()) {
      std::this_thread::sleep_for(20us);
    } else {
      std::this_thread::yield();
    }
  }
}

void NcclHandle::close(const std::function<bool()>& drained) noexcept {
  watcher_ = {};
  patience_.timeout = std::min<Seconds>(patience_.timeout, 10s);
  try {
    wait_until("shutdown", drained);
    issue("shutdown", ncclCommFinalize);
    release(ncclCommDestroy);
  } catch (const std::exception& error) {
    abort(error.what());
  }
}

void NcclHandle::watch(const std::stop_token& stop) {
  select_card(*device_);
  std::condition_variable_any pause;
  std::unique_lock lock{mutex_};
  while (!pause.wait_for(lock, stop, 20ms, [&] { return stop.stop_requested() || !failure_.empty(); })) ready();
}

// Whether NCCL would take another call now.
bool NcclHandle::ready() {
  try {
    if (patience_.abort != nullptr) patience_.abort->throw_if_raised();
  } catch (const GroupError& error) {
    abort(error.what());
  }
  if (!failure_.empty()) return false;
  ncclResult_t state = ncclSuccess;
  return accept(ncclCommGetAsyncError(comm_, &state)) && accept(state);
}

bool NcclHandle::accept(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress) {
    const std::string detail = ncclGetLastError(comm_);
    abort(text(who_, ": NCCL ", doing_, " failed: ", ncclGetErrorString(result), detail.empty() ? "" : ": ", detail,
               ". ", kAdvice));
  }
  return result == ncclSuccess;
}

void NcclHandle::abort(std::string why) {
  if (failure_.empty()) failure_ = why.empty() ? "the group was aborted" : std::move(why);
  if (comm_ == nullptr) return;
  before_abort_(failure_);
  release(ncclCommAbort);
}

// Both ways of ending join threads and free memory, which can wait for a peer or for the card, in non-blocking mode
// too. Neither can be interrupted, so one that takes too long is left behind.
void NcclHandle::release(ncclResult_t (*how)(ncclComm_t)) {
  std::promise<void> ended;
  const std::future<void> end = ended.get_future();
  std::thread ending{[how, comm = std::exchange(comm_, nullptr), device = device_, ended = std::move(ended)]() mutable {
    select_card(*std::exchange(device, nullptr));
    how(comm);
    ended.set_value();
  }};
  if (end.wait_for(std::clamp<Seconds>(patience_.timeout, 3s, 10s)) == std::future_status::ready) {
    ending.join();
  } else {
    ending.detach();
  }
}

}  // namespace lockstep
