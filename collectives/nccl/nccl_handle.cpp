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

// If rank 0 cannot make the id, it broadcasts the error instead, so that the others do not wait for it.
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

// A thread that has selected no GPU makes its CUDA calls on GPU 0, and takes memory there for a context.
bool select_gpu(Device& device) noexcept {
  try {
    device.use_on_this_thread();
    return true;
  } catch (const std::exception&) {
    return false;  // The GPU has failed, which its owner will notice. NCCL must still be watched and ended.
  }
}

}  // namespace

NcclHandle::NcclHandle(Bootstrap& bootstrap, std::shared_ptr<Device> device, Patience limits, BeforeAbort before_abort)
    : device_(std::move(device)),
      limits_(limits),
      before_abort_(std::move(before_abort)),
      who_(text("rank ", bootstrap.rank(), " of ", bootstrap.size())) {
  const ncclUniqueId id = share_new_id(bootstrap);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  accept(ncclCommInitRankConfig(&comm_, bootstrap.size(), id, bootstrap.rank(), &config));
  wait_until("start", [] { return true; });
  watchdog_ = std::jthread{[this](const std::stop_token& stop) { watch(stop); }};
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
  const Deadline deadline = Deadline::after(limits_.timeout);
  const Deadline stop_spinning = Deadline::after(2ms);
  while (true) {
    // Test this before the error state: an abort also empties the stream, and must not look like success.
    const bool done = finished();
    {
      const std::scoped_lock lock{mutex_};
      if (ready() && done) return;
      if (deadline.passed()) {
        abort(text(who_, ": NCCL ", what, " did not finish in ", limits_.timeout.count(),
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
  watchdog_ = {};
  limits_.timeout = std::min<Seconds>(limits_.timeout, 10s);
  try {
    wait_until("shutdown", drained);
    issue("shutdown", ncclCommFinalize);
    release(ncclCommDestroy);
  } catch (const std::exception& error) {
    abort(error.what());
  }
}

void NcclHandle::watch(const std::stop_token& stop) {
  select_gpu(*device_);
  std::condition_variable_any pause;
  std::unique_lock lock{mutex_};
  while (!pause.wait_for(lock, stop, 20ms, [&] { return stop.stop_requested() || !failure_.empty(); })) ready();
}

// Whether NCCL would take another call now.
bool NcclHandle::ready() {
  if (limits_.abort != nullptr && limits_.abort->raised()) abort(limits_.abort->reason());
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
  if (before_abort_) before_abort_(failure_);
  release(ncclCommAbort);
}

// ncclCommDestroy and ncclCommAbort join threads and free memory, which can block on a peer or on the GPU even in
// non-blocking mode. Neither can be interrupted, so they run on a thread that is detached if it takes too long.
void NcclHandle::release(ncclResult_t (*how)(ncclComm_t)) {
  std::promise<void> ended;
  const std::future<void> end = ended.get_future();
  std::thread ending{[how, comm = std::exchange(comm_, nullptr), device = device_, ended = std::move(ended)]() mutable {
    select_gpu(*std::exchange(device, nullptr));
    how(comm);
    ended.set_value();
  }};
  if (end.wait_for(std::clamp<Seconds>(limits_.timeout, 3s, 10s)) == std::future_status::ready) {
    ending.join();
  } else {
    ending.detach();
  }
}

}  // namespace lockstep
