#pragma once

#include "python/src/backend/card_queue.h"
#include "python/src/backend/connecting.h"
#include "python/src/backend/operation.h"

namespace lockstep::backend {

// A group's collectives on a GPU: a CardQueue, on one of LibTorch's streams. The first one connects the cards.
class CardLane {
 public:
  CardLane(Group& group, c10::Device device);
  ~CardLane() { close(); }

  [[nodiscard]] c10::Device device() const { return stream_.device(); }
  WorkPtr submit(Operation operation);
  void settle() { queue_.settle(); }
  void close();  // Finishes what was submitted, and disconnects.

 private:
  void connect(const char* title);
  void compare(const CallSignature& call, std::uint64_t balance);

  Group& group_;
  c10::Stream stream_;
  std::unique_ptr<Card> card_;
  CardQueue queue_;

  std::mutex launching_;
  bool closed_ = false;
  std::uint64_t calls_ = 0;
  std::optional<Channel> cards_;
  std::unique_ptr<Communicator> hosts_;  // The queue's thread alone uses it.
};

}  // namespace lockstep::backend
