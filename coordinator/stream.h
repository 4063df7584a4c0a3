#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/clock.h"
#include "base/log.h"
#include "coordinator/address.h"
#include "coordinator/tls.h"
#include "proto/coordinator.pb.h"

namespace lockstep {

// A worker's end of its call to the coordinator, with the thread that serves it.
class CoordinatorStream {
 public:
  // Called on the stream's thread.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_message(const proto::ToWorker& message) = 0;
    virtual void on_tick(Seconds elapsed) = 0;
    virtual void on_closed(bool token_refused) = 0;
  };

  // Connects to whichever candidate answers first. Throws GroupError if none does within `wait`.
  CoordinatorStream(std::span<const Address> candidates, Seconds wait, Log& log, const Tls& tls = {});
  ~CoordinatorStream();

  [[nodiscard]] const Address& address() const;

  void open(const std::string& token, proto::FromWorker first, Listener& listener);
  void send(proto::FromWorker message);  // Never blocks. Dropped once the stream has closed.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
