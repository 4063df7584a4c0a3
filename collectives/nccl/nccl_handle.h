#pragma once

#include <nccl.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

// Owns a non-blocking NCCL communicator, and aborts it at the first failure.
//
// A collective whose peer is gone never leaves its stream, and whoever then makes a CUDA call that synchronizes is
// stuck where no deadline of ours applies. So a second thread watches the AbortSignal and NCCL's own errors, and its
// abort ends the collective.
class NcclHandle {
 public:
  using BeforeAbort = std::function<void(const std::string& why)>;

  NcclHandle(Bootstrap& bootstrap, std::shared_ptr<Device> device, Patience patience, BeforeAbort before_abort);
  ~NcclHandle();

  // Returns once the work that `calls` asks of NCCL is on the stream.
  void issue(std::string_view what, const std::function<ncclResult_t(ncclComm_t)>& calls);
  void wait_until(std::string_view what, const std::function<bool()>& finished);

  // The orderly end, for a healthy group. Without it, or if it fails, the communicator is aborted.
  void close(const std::function<bool()>& drained) noexcept;

 private:
  void watch(const std::stop_token& stop);

  // These need the mutex, since NCCL may be aborted only while no thread is inside it.
  bool ready();
  bool accept(ncclResult_t result);
  void abort(std::string why);
  void release(ncclResult_t (*how)(ncclComm_t));

  std::shared_ptr<Device> device_;
  Patience patience_;
  BeforeAbort before_abort_;
  std::string who_;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::string doing_ = "start";
  std::string failure_;
  std::jthread watcher_;
};

}  // namespace lockstep
