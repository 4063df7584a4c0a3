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
// A collective whose peer is gone never leaves its stream, so the next synchronizing CUDA call blocks where no deadline
// of ours applies. A watchdog thread therefore polls the AbortSignal and NCCL's own errors, and aborts the
// communicator, which ends the collective.
class NcclHandle {
 public:
  using BeforeAbort = std::function<void(const std::string& why)>;

  NcclHandle(Bootstrap& bootstrap, std::shared_ptr<Device> device, Patience limits, BeforeAbort before_abort);
  ~NcclHandle();

  // Returns once the work that `calls` asks of NCCL is on the stream.
  void issue(std::string_view what, const std::function<ncclResult_t(ncclComm_t)>& calls);
  void wait_until(std::string_view what, const std::function<bool()>& finished);

  // Shuts a healthy group down in order. If this is not called, or fails, the communicator is aborted.
  void close(const std::function<bool()>& drained) noexcept;

 private:
  void watch(const std::stop_token& stop);

  // The caller holds the mutex for these, since NCCL may be aborted only while no thread is inside it.
  bool ready();
  bool accept(ncclResult_t result);
  void abort(std::string why);
  void release(ncclResult_t (*how)(ncclComm_t));

  std::shared_ptr<Device> device_;
  Patience limits_;
  BeforeAbort before_abort_;
  std::string who_;
  std::mutex mutex_;
  ncclComm_t comm_ = nullptr;
  std::string doing_ = "start";
  std::string failure_;
  std::jthread watchdog_;
};

}  // namespace lockstep
